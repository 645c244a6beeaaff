#pragma once

#include <cstdint>

// A slot has one layout on every device: an AdapterEntry for each site, and then the matrices. A is [rank][columns] and
// B is [rank][outputs], each row filled up with zeros to a multiple of kAdapterRowNumbers. Under DoRA, B is followed by
// two such rows of floats: each output's gain, and its shift.
namespace quire {

inline constexpr int kAdapterRowNumbers = 64;

constexpr int adapter_stride(int width) {
  return (width + kAdapterRowNumbers - 1) / kAdapterRowNumbers * kAdapterRowNumbers;
}

struct AdapterEntry {
  int16_t rank = 0;  // 0: the adapter leaves this site alone.
  int16_t has_gains = 0;
  float scale = 0;
  uint64_t a = 0;  // Bytes from the start of the slot, as is the next.
  uint64_t b = 0;

  // Likewise, for B's width and the size of its numbers. The shifts are adapter_stride(width) floats further on.
  constexpr uint64_t gains(int width, uint64_t number_bytes) const {
    return b + static_cast<uint64_t>(rank) * static_cast<uint64_t>(adapter_stride(width)) * number_bytes;
  }
};

}  // namespace quire
