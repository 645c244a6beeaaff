#pragma once

#include <cstddef>
#include <span>

namespace quire {

struct RowCopy {
  void* to = nullptr;
  const void* from = nullptr;
};

// Within the host's memory. An image has tens of megabytes of rows, and a GPU would run dry while one thread copied
// them, so that much is shared among a few.
void copy_rows(std::span<const RowCopy> rows, size_t row_bytes);

}  // namespace quire
