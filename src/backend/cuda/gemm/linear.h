#pragma once

#include "backend/cuda/gemm/launchers.h"
#include "backend/cuda/kernel.h"

namespace quire::cuda::gemm {

// A weight has one of these at every batch size.
enum class Arithmetic : uint8_t {
  fp32,     // FMAs over exactly decoded weights.
  mma,      // 16-bit tensor cores: the streaming or ring kernels, and cuBLASLt where it is faster.
  fp8_mma,  // cuBLASLt on activations quantised token by token.
};

// What a kernel that reads the same input must know to run beside a product.
struct RunningProduct {
  Product product;
  // With up to this many rows it uses no scratch space, and lets a later kernel start only once its input is complete.
  int ring_tokens = 0;
};

struct BuiltLinear {
  Launcher launch;
  RunningProduct running;
};

// `before` is the product that is launched just before, if that has the same input.
BuiltLinear build_linear(const Linear& linear, Arithmetic arithmetic, const RunningProduct& before,
                         KernelBuilder& builder);

// A norm, an FP8 product of its output, and perhaps an FP8 product of that one's gated output. Where it can, the kernel
// before a product quantises its input.
Launcher build_fp8_run(std::span<const Op> ops, KernelBuilder& builder);

}  // namespace quire::cuda::gemm
