#pragma once

#include "backend/cuda/gemm/formats/fixed_formats.h"
#include "backend/cuda/gemm/launchers.h"

// Where a kernel gets its Format from.
namespace quire::cuda::gemm {

struct AnyFormat {
  static constexpr bool kDense = false;
  static __device__ __forceinline__ const Format& format(const Product& product) { return product.weights.format; }
};

struct DenseFormat {
  static constexpr bool kDense = true;
  static __device__ __forceinline__ Format format(const Product& /*product*/) { return dense_format(DType::f16); }
};

template <size_t kIndex>
struct FixedFormat {
  static constexpr bool kDense = false;
  static constexpr Levels kLevels = kFixedFormats[kIndex].levels;
  static constexpr int kCodeBits = kFixedFormats[kIndex].code_bits;
  static __device__ __forceinline__ Format format(const Product& /*product*/) {
    constexpr Format kFormat = kFixedFormats[kIndex];
    return kFormat;
  }
};

// pick(the format's FixedFormat), where is_fixed().
template <size_t kIndex = 0>
auto with_fixed_format(const Format& format, auto pick) {
  if constexpr (kIndex + 1 < kFixedFormats.size()) {
    if (format != kFixedFormats[kIndex]) return with_fixed_format<kIndex + 1>(format, pick);
  }
  return pick(FixedFormat<kIndex>{});
}

}  // namespace quire::cuda::gemm
