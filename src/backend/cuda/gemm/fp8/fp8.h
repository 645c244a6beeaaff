#pragma once

#include "backend/cuda/gemm/rings/ring_arguments.h"

// Hopper's product of FP8 weights and FP8 inputs. Tensor cores keep fewer bits of an FP8 sum, so each run of 128
// columns is summed from zero and then added, in ascending order, to a sum in fp32. That is multiplied by its row's
// scale and then by its token's. cuBLASLt does the same.
namespace quire::cuda::gemm {

bool has_fp8_kernel(int columns, const Capabilities& capabilities);

// The input is what launch_quantise() wrote.
void launch_fp8(const Queue& queue, Product product, const float* token_scales, const Capabilities& capabilities);

}  // namespace quire::cuda::gemm
