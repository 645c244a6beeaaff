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

}  // namespace quire::cuda::gemm
