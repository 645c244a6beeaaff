#pragma once

#include <cstddef>
#include <cstdint>

namespace quire::cuda {

inline constexpr int kGroupRows = 8;

// Rows of a batch that have one adapter. A row's result never depends on which others share its group.
struct AdapterGroup {
  const std::byte* slot = nullptr;                              // Null: they have none.
  int32_t rows[kGroupRows] = {-1, -1, -1, -1, -1, -1, -1, -1};  // Unused ones are last, as are unused groups.
};

// In device memory, with the groups of one adapter together.
struct AdapterGroups {
  const AdapterGroup* groups = nullptr;
  int count = 0;
};

struct AdapterWork {
  AdapterGroups tokens;
  AdapterGroups outputs;
};

}  // namespace quire::cuda
