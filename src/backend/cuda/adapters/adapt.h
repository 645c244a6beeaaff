#pragma once

#include "backend/cuda/forward_pass.h"
#include "program/adapter_image.h"
#include "program/op_kinds.h"

// Adapt is two kernels. `shrink` multiplies the input by each target's A, and `expand` multiplies that by B and
// finishes the op.
namespace quire::cuda {

inline constexpr int kMaxAdaptTargets = 8;
inline constexpr int kRankTile = 16;
// On tensor cores the input is cut into slices, whose sums `expand` adds in order. It is part of the numerics.
inline constexpr int kSliceColumns = 1024;

struct AdaptTarget {
  int site = 0;
  Matrix base;
  Matrix out;  // Its own columns.
};

struct AdaptArguments {
  AdaptTarget targets[kMaxAdaptTargets];
  int target_count = 0;
  Activation activation = Activation::none;
  bool gated = false;
  DType type = DType::f32;  // Of A and B.
  Matrix in;
  // After an embedding there is no `in`, and A has a column for each of these tokens.
  int first_token = 0;
  int tokens = 0;
  int slices = 1;
  int rank_stride = 0;   // The greatest rank, in whole tiles.
  float* low = nullptr;  // A * in: [row][target][slice][rank_stride]

  // The kernel before is the projection of `in`, and lets the next start only once `in` is complete. So `shrink` runs
  // beside it.
  bool follows = false;
  AdapterGroups work;
  BatchTokens batch;

#ifdef __CUDACC__
  __device__ AdapterEntry entry(const std::byte* slot, int target) const {
    return slot == nullptr ? AdapterEntry{} : reinterpret_cast<const AdapterEntry*>(slot)[targets[target].site];
  }
  __device__ float* low_of(int row, int target, int slice = 0) const {
    return low + ((static_cast<size_t>(row) * target_count + target) * slices + slice) * rank_stride;
  }
  // Null but for DoRA. The shifts are adapter_stride(width) further on.
  __device__ const float* gains_of(const std::byte* slot, const AdapterEntry& entry, int width) const {
    return entry.has_gains == 0 ? nullptr : reinterpret_cast<const float*>(slot + entry.gains(width, size_of(type)));
  }
#endif
};

// Every row of every operand starts on 16 bytes and is a multiple of 8 wide.
void launch_adapt_mma(const Queue& queue, const AdaptArguments& op);
void launch_adapt_fma(const Queue& queue, const AdaptArguments& op);

}  // namespace quire::cuda
