#pragma once

#include "backend/cuda/activation.cuh"
#include "backend/cuda/state_space/state_space.h"

namespace quire::cuda {

// A head's constants, which may be read before wait_for_inputs().
struct StateSpaceHead {
  __device__ __forceinline__ StateSpaceHead(const StateSpaceArguments& op, int head)
      : rate(op.rates[head]), step_bias(op.step_bias[head]), skip(op.skips[head]) {}

  // A NaN stays one.
  __device__ __forceinline__ float step_of(const StateSpaceArguments& op, float input) const {
    const float step = softplus(input + step_bias);
    return step < op.min_step ? op.min_step : step > op.max_step ? op.max_step : step;
  }

  float rate;
  float step_bias;
  float skip;
};

}  // namespace quire::cuda
