#pragma once

#include <cuda.h>

#include "backend/cuda/gemm/rings/ring_shape.h"

namespace quire::cuda::gemm {

struct RingArguments {
  CUtensorMap codes;  // Or dense weights.
  CUtensorMap scales;
  CUtensorMap inputs;
  Product product;
  RingShape shape;
  RingLayout layout;
};

using RingKernel = void (*)(RingArguments);

constexpr int code_pieces(const Format& format) { return format.code_bytes > kMaxBoxBytes ? 2 : 1; }

RingArguments ring_arguments(const Product& product, const RingShape& shape);
// `parameters` point to all of the kernel's, of which `arguments` is the first.
void launch_ring_kernel(const Queue& queue, const void* kernel, const RingArguments& arguments, void** parameters);

RingKernel chain_kernel_for(const Product& product, const RingShape& shape);
RingKernel warpgroup_kernel_for(const Product& product, const RingShape& shape);

}  // namespace quire::cuda::gemm
