#pragma once

#include "backend/cuda/kernel.h"

namespace quire::cuda::gemm {

// A weight has one of these at every batch size.
enum class Arithmetic : uint8_t {
  fp32,     // FMAs over exactly decoded weights.
  mma,      // 16-bit tensor cores: the streaming or ring kernels, and cuBLASLt where it is faster.
  fp8_mma,  // cuBLASLt on activations quantised token by token.
};

void plan_linear(const Linear& linear, Arithmetic arithmetic, Planner& planner);
Launch load_linear(const Linear& linear, Arithmetic arithmetic, Loader& loader);

// If the op before `next` is a Linear of `in`: up to how many rows it uses no scratch space, and lets a later kernel
// start only once `in` is complete. Otherwise 0.
int rows_run_beside(const Op& next, ValueId in, Loader& loader);

}  // namespace quire::cuda::gemm
