#pragma once

#include <cstdint>

// A batch as the attention kernels see it. Keys are cut into tiles at fixed positions; see tile.cuh.
namespace quire::cuda {

inline constexpr int kTileKeys = 128;

// Longer runs of a sequence's tokens go to the prefill kernel.
inline constexpr int kMaxDecodeRun = 4;
inline constexpr int kPrefillRun = 128;

// One token against one of `pieces` equal runs of the tiles that it sees.
struct DecodeItem {
  int32_t sequence = 0;
  int32_t row = 0;
  int32_t piece = 0;
  int32_t pieces = 0;         // 0 for padding.
  int32_t first_partial = 0;  // With several pieces, the token's tiles leave their results from here on.
};

// Up to kPrefillRun tokens against all their tiles.
struct PrefillItem {
  int32_t sequence = 0;
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t first_position = 0;
};

// The pointers are to device memory.
struct AttentionWork {
  const DecodeItem* decode_items = nullptr;
  const PrefillItem* prefill_items = nullptr;
  int decode_count = 0;
  int prefill_count = 0;
  bool shares_long_text = false;  // Some token's tiles are too many for one block to fold.
};

}  // namespace quire::cuda
