#pragma once

#include "backend/cuda/attention/tile.cuh"
#include "backend/cuda/latent/latent.h"

// The arithmetic that the latent kernels share, which makes a head's result a function of its token's position alone.
//
//   bundle  16 heads of one token. All heads read the same keys, so these are a warp's 16 rows in mma and in wgmma.
//   stage   64 keys. A score is the sum of two chains, over the even and the odd runs of 16 columns. Weights are taken
//           against the tile's greatest score so far, and are summed as a balanced tree.
//   tile    two stages, from a multiple of 128. Its products with the values are one chain over ascending keys, which
//           starts from zero and is rescaled between the stages.
//   result  the tiles, folded in order with Fold.
namespace quire::cuda {

inline constexpr int kBundleHeads = 16;
inline constexpr int kStageKeys = kTileKeys / 2;
inline constexpr float kHiddenScore = -3e38F;  // Far below kLowestScore, so its weight is zero.

constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

// An infinite score gives NaN. So a key that is not finite spoils all of a head that sees it, whether or not a kernel
// has cleared it to protect the tokens that do not.
__device__ __forceinline__ float weight_of(float score, float greatest) {
  return power_of_two(fmaf(score, 0.0F, score - greatest));
}

__device__ __forceinline__ float* partial_of(const LatentArguments& arguments, int latent, int partial, int head) {
  return arguments.partials +
         (static_cast<size_t>(partial) * arguments.attention.heads + head) * partial_floats(latent);
}

__device__ __forceinline__ uint32_t* result_of(const AttentionArguments& op, int latent, int row, int head,
                                               int column) {
  return reinterpret_cast<uint32_t*>(static_cast<uint16_t*>(op.out.data) + static_cast<size_t>(row) * op.out.stride +
                                     head * latent + column);
}

}  // namespace quire::cuda
