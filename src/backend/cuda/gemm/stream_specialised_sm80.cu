#include "backend/cuda/gemm/stream.cuh"

namespace quire::cuda::gemm {

StreamKernel specialised_stream_kernel(const Product& product) {
  const Format& format = product.weights.format;
  if (format.levels == Levels::dense) {
    return product.in.type == DType::f16 ? stream_kernel_for<DType::f16, DenseFormat>(product.tokens)
                                         : stream_kernel_for<DType::bf16, DenseFormat>(product.tokens);
  }
  if (!is_fixed(format, product.in.type)) return nullptr;
  return with_fixed_format(
      format, [&]<typename Source>(Source) { return stream_kernel_for<DType::f16, Source>(product.tokens); });
}

}  // namespace quire::cuda::gemm
