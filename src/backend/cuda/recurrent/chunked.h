#pragma once

#include "backend/cuda/recurrent/recurrent.h"

// The delta rule on tensor cores, for bfloat16 and one decay for each head. Tokens are cut into chunks at fixed
// positions, and the state's matrix moves only from the start of one chunk to the next.
namespace quire::cuda {

inline constexpr int kDeltaChunkTokens = 16;
inline constexpr int kChunkedKeySize = 128;
inline constexpr int kChunkedColumns = 64;

// A head's piece of state is one of these for each kChunkedColumns of its values. Each has its own copy of the keys,
// so that one block alone reads and writes it.
struct alignas(16) ChunkedState {
  // Before the unfinished chunk, as the block's registers hold it. Unset while that chunk is the first.
  float matrix[kChunkedKeySize * kChunkedColumns];
  // The inputs of that chunk's tokens so far.
  uint16_t keys[kDeltaChunkTokens][kChunkedKeySize];
  uint16_t values[kDeltaChunkTokens][kChunkedColumns];
  uint16_t decays[kDeltaChunkTokens];
  uint16_t betas[kDeltaChunkTokens];
};

// The rows of the query, key, value and output start on 16 bytes.
void launch_chunked_delta_rule(const ForwardPass& pass, const DeltaArguments& arguments);

}  // namespace quire::cuda
