#pragma once

#include "backend/cuda/activation.cuh"
#include "backend/cuda/state_space/state_space.h"

namespace quire::cuda {

// A head's constants, which may be read before wait_for_inputs().
struct StateSpaceHead {
  __device__ __forceinline__ StateSpaceHead(const StateSpaceArguments& op, int head)
      : rate(op.rates[head]), step_bias(op.step_bias[head]), skip(op.skips[head]) {}

  // It has no branch, so that it can run among a chunk's products. With e = exp(-|x|), softplus(x) is
  // max(x, 0) + 2 atanh(e / (2 + e)). A NaN stays one.
  __device__ __forceinline__ float step_of(const StateSpaceArguments& op, float input) const {
    const float x = input + step_bias;
    const float e = expf(-fabsf(x));
    const float s = __fdividef(e, 2.0F + e);
    float series = 2.0F / 15;
#pragma unroll
    for (int power = 13; power > 0; power -= 2) series = fmaf(series, s * s, 2.0F / static_cast<float>(power));
    const float step = fmaf(series, s, fmaxf(x, 0.0F));
    const float bounded = fminf(fmaxf(step, op.min_step), op.max_step);
    return isnan(step) ? step : bounded;
  }

  float rate;
  float step_bias;
  float skip;
};

}  // namespace quire::cuda
