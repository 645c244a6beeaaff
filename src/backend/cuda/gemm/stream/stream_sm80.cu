#include "backend/cuda/gemm/stream/stream.cuh"

namespace quire::cuda::gemm {

void launch_stream(const Queue& queue, const Product& product, const StreamShape& shape) {
  StreamKernel kernel = specialised_stream_kernel(product);
  if (kernel == nullptr) {
    kernel = product.in.type == DType::f16 ? stream_kernel_for<DType::f16, AnyFormat>(product.tokens)
                                           : stream_kernel_for<DType::bf16, AnyFormat>(product.tokens);
  }
  const dim3 grid(shape.blocks, divide_up(product.tokens, stream_tokens(product.tokens)));
  const auto shared_bytes = static_cast<size_t>(stream_shared_bytes(product.weights.format, product.tokens, shape));
  launch(queue, kernel, {grid, dim3(shape.chains * shape.teams * 32), shared_bytes}, product, shape);
}

}  // namespace quire::cuda::gemm
