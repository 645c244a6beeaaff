#pragma once

#include "backend/cuda/sparse/attend.h"

namespace quire::cuda {

// A softmax that takes its scores in parts. Scores are in base 2. The greatest is never below kFloor, so that a part
// without keys can be merged like any other.
struct RunningSoftmax {
  static constexpr float kFloor = -1e30F;
  static constexpr float kToBase2 = 1.44269504F;

  // Makes a weighted sum so far and a part's into one.
  struct Blend {
    float kept;
    float added;

    __device__ __forceinline__ float operator()(float total, float part) const {
      return fmaf(part, added, total * kept);
    }
  };

  float greatest = kFloor;
  float sum = 0;

  static __device__ __forceinline__ RunningSoftmax start(const SparseArguments& op, int head) {
    return op.sinks == nullptr ? RunningSoftmax{} : RunningSoftmax{fmaxf(op.sinks[head] * kToBase2, kFloor), 1};
  }

  __device__ __forceinline__ Blend take(float part_greatest, float part_sum) {
    const float best = fmaxf(greatest, part_greatest);
    const Blend blend{exp2f(greatest - best), exp2f(part_greatest - best)};
    greatest = best;
    sum = blend(sum, part_sum);
    return blend;
  }

  __device__ __forceinline__ float last_factor() const { return sum == 0 ? 0.0F : 1 / sum; }
};

}  // namespace quire::cuda
