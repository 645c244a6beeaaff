#include "backend/cuda/gemm/stream/stream.cuh"

namespace quire::cuda::gemm {
namespace {

template <DType kType>
StreamKernel kernel_for(const Format& format, int tokens) {
  if (format.levels == Levels::dense) return stream_kernel_for<kType, DenseFormat>(tokens);
  if (!is_fixed(format)) return nullptr;
  return with_fixed_format(format, [&]<typename Source>(Source) { return stream_kernel_for<kType, Source>(tokens); });
}

}  // namespace

StreamKernel specialised_stream_kernel(const Product& product) {
  const Format& format = product.weights.format;
  return product.in.type == DType::f16 ? kernel_for<DType::f16>(format, product.tokens)
                                       : kernel_for<DType::bf16>(format, product.tokens);
}

}  // namespace quire::cuda::gemm
