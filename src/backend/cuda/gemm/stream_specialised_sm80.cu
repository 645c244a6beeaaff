#include "backend/cuda/gemm/stream.cuh"
#include "checkpoint/encodings.h"

// The commonest formats get the streaming kernel with their Format as a constant. The arithmetic is the same.
namespace quire::cuda::gemm {
namespace {

enum class Common { dense, q4_k, q6_k, q8_0 };

consteval Format format_of(Common common) {
  if (common == Common::dense) return dense_format(DType::f16);
  if (common == Common::q4_k) return quantised_format(encodings::kQ4K);
  return quantised_format(common == Common::q6_k ? encodings::kQ6K : encodings::kQ80);
}

template <Common kCommon>
struct Fixed {
  static constexpr bool kDense = kCommon == Common::dense;
  static __host__ __device__ __forceinline__ Format format(const Product& /*product*/) {
    constexpr Format kFormat = format_of(kCommon);
    return kFormat;
  }
};

template <Common... kCommon>
StreamKernel half_kernel_among(const Product& product) {
  StreamKernel kernel = nullptr;
  const auto consider = [&]<typename Source>(Source) {
    if (product.weights.format == Source::format(product))
      kernel = stream_kernel_for<DType::f16, Source>(product.tokens);
  };
  (consider(Fixed<kCommon>{}), ...);
  return kernel;
}

}  // namespace

StreamKernel specialised_stream_kernel(const Product& product) {
  if (product.in.type == DType::f16) {
    return half_kernel_among<Common::dense, Common::q4_k, Common::q6_k, Common::q8_0>(product);
  }
  if (product.weights.format.levels != Levels::dense) return nullptr;
  return stream_kernel_for<DType::bf16, Fixed<Common::dense>>(product.tokens);
}

}  // namespace quire::cuda::gemm
