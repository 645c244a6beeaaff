#include "runtime/steps/row_copies.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <vector>

namespace quire {

void copy_rows(std::span<const RowCopy> rows, size_t row_bytes) {
  constexpr size_t kLeastShareBytes = size_t{4} << 20;
  constexpr size_t kMostShares = 6;
  const size_t shares = std::clamp<size_t>(rows.size() * row_bytes / kLeastShareBytes, 1, kMostShares);
  const auto copy_share = [=](size_t share) {
    for (size_t row = share * rows.size() / shares; row < (share + 1) * rows.size() / shares; ++row) {
      std::memcpy(rows[row].to, rows[row].from, row_bytes);
    }
  };
  std::vector<std::future<void>> others;
  for (size_t share = 1; share < shares; ++share) others.push_back(std::async(copy_share, share));
  copy_share(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace quire
