#pragma once

#include <algorithm>
#include <array>

#include "backend/cuda/gemm/formats/format.h"
#include "checkpoint/encodings/encodings.h"

namespace quire::cuda::gemm {

// The commonest formats. They get kernels in which the Format is a constant, and which
// decode more than twice as fast with the same arithmetic. Each must have integer or FP8 levels and no row scales.
inline constexpr std::array kFixedFormats = {
    quantised_format(encodings::kQ4K),
    quantised_format(encodings::kQ5K),
    quantised_format(encodings::kQ6K),
    quantised_format(encodings::kQ80),
    quantised_format(encodings::integer(4, 128, DType::f16, true)),
    quantised_format(encodings::fp8(ActivationScheme::unquantized, 128), true)};

inline bool is_fixed(const Format& format) { return std::ranges::find(kFixedFormats, format) != kFixedFormats.end(); }

}  // namespace quire::cuda::gemm
