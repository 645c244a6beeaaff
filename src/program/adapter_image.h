#pragma once

#include <cstdint>

// A slot has one layout on every device: an AdapterEntry for each site, and then the matrices. A is [rank][columns] and
// B is [rank][outputs], each row filled up with zeros to a multiple of kAdapterRowNumbers.
namespace quire {

inline constexpr int kAdapterRowNumbers = 64;

constexpr int adapter_stride(int width) {
  return (width + kAdapterRowNumbers - 1) / kAdapterRowNumbers * kAdapterRowNumbers;
}

struct AdapterEntry {
  int32_t rank = 0;  // 0: the adapter leaves this site alone.
  float scale = 0;
  uint64_t a = 0;  // Bytes from the start of the slot, as is the next.
  uint64_t b = 0;
};

}  // namespace quire
