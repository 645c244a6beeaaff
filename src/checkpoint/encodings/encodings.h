#pragma once

#include "checkpoint/encodings/encoding.h"

// The encodings that files map to.
namespace quire::encodings {

// Signed levels around the middle code, with one half-precision scale a block.
constexpr Encoding centred(std::string_view name, int bits, int block) {
  return {.name = name, .kind = EncodingKind::grouped, .code_bits = bits, .block = block, .zero = 1 << (bits - 1)};
}

constexpr Encoding with_minimum(std::string_view name, int bits, int block) {
  return {.name = name, .kind = EncodingKind::grouped, .code_bits = bits, .block = block, .has_minimum = true};
}

constexpr Encoding table(std::string_view name, int bits, int block, const Codebook& codebook, float factor = 1.0F) {
  return {.name = name,
          .kind = EncodingKind::table,
          .code_bits = bits,
          .block = block,
          .factor = factor,
          .codebook = &codebook};
}

constexpr Encoding with_subscales(Encoding encoding, int group, int bits, int base = 0, int step = 1) {
  encoding.group = group;
  encoding.subscale_bits = bits;
  encoding.subscale_base = base;
  encoding.subscale_step = step;
  return encoding;
}

constexpr Encoding with_odd_subscales(const Encoding& encoding, int group, int bits) {
  return with_subscales(encoding, group, bits, 1, 2);
}

extern const Codebook kE2m1Doubled, kIq4Levels, kIq1SGrid, kIq1MGrid, kIq2XxsGrid, kIq2XsGrid, kIq2SGrid, kIq3XxsGrid,
    kIq3SGrid;

inline constexpr Encoding kQ40 = centred("Q4_0", 4, 32);
inline constexpr Encoding kQ41 = with_minimum("Q4_1", 4, 32);
inline constexpr Encoding kQ50 = centred("Q5_0", 5, 32);
inline constexpr Encoding kQ51 = with_minimum("Q5_1", 5, 32);
inline constexpr Encoding kQ80 = centred("Q8_0", 8, 32);
inline constexpr Encoding kQ2K = with_subscales(with_minimum("Q2_K", 2, 256), 16, 4);
inline constexpr Encoding kQ3K = with_subscales(centred("Q3_K", 3, 256), 16, 6, -32);
inline constexpr Encoding kQ4K = with_subscales(with_minimum("Q4_K", 4, 256), 32, 6);
inline constexpr Encoding kQ5K = with_subscales(with_minimum("Q5_K", 5, 256), 32, 6);
inline constexpr Encoding kQ6K = with_subscales(centred("Q6_K", 6, 256), 16, 8, -128);
inline constexpr Encoding kTq10 = centred("TQ1_0", 2, 256);
inline constexpr Encoding kTq20 = centred("TQ2_0", 2, 256);
inline constexpr Encoding kIq4Nl = table("IQ4_NL", 4, 32, kIq4Levels);
inline constexpr Encoding kIq4Xs = with_subscales(table("IQ4_XS", 4, 256, kIq4Levels), 32, 6, -32);
inline constexpr Encoding kIq1S = with_odd_subscales(table("IQ1_S", 11, 256, kIq1SGrid, 0.125F), 32, 3);
inline constexpr Encoding kIq1M = with_odd_subscales(table("IQ1_M", 11, 256, kIq1MGrid, 0.125F), 16, 3);
inline constexpr Encoding kIq2Xxs = with_odd_subscales(table("IQ2_XXS", 8, 256, kIq2XxsGrid, 0.125F), 32, 4);
inline constexpr Encoding kIq2Xs = with_odd_subscales(table("IQ2_XS", 9, 256, kIq2XsGrid, 0.125F), 16, 4);
inline constexpr Encoding kIq2S = with_odd_subscales(table("IQ2_S", 10, 256, kIq2SGrid, 0.125F), 16, 4);
inline constexpr Encoding kIq3Xxs = with_odd_subscales(table("IQ3_XXS", 8, 256, kIq3XxsGrid, 0.25F), 32, 4);
inline constexpr Encoding kIq3S = with_odd_subscales(table("IQ3_S", 9, 256, kIq3SGrid), 32, 4);

constexpr Encoding mxfp4(ActivationScheme activations = ActivationScheme::unquantized) {
  Encoding encoding = table("MXFP4", 4, 32, kE2m1Doubled, 0.5F);
  encoding.scale_type = DType::f8_e8m0;
  encoding.activations = activations;
  return encoding;
}

constexpr Encoding nvfp4(ActivationScheme activations) {
  Encoding encoding = table("NVFP4", 4, 16, kE2m1Doubled, 0.5F);
  encoding.scale_type = DType::f8_e4m3;
  encoding.has_row_scale = true;
  encoding.activations = activations;
  return encoding;
}

// GPTQ, AWQ and compressed-tensors. A `block` of 0 is one scale a row, and takes no zero points.
constexpr Encoding integer(int bits, int block, DType scale_type, bool zero_points,
                           ActivationScheme activations = ActivationScheme::unquantized) {
  constexpr std::string_view kNames[] = {"INT2", "INT3", "INT4"};
  return {.name = bits <= 4 ? kNames[bits - 2] : "INT8",
          .kind = EncodingKind::grouped,
          .code_bits = bits,
          .block = block,
          .scale_type = block == 0 ? DType::f32 : scale_type,
          .has_row_scale = block == 0,
          .zero = zero_points ? 0 : 1 << (bits - 1),
          .has_zero_points = zero_points,
          .activations = activations};
}

// A `block` of 0 is one scale a row, which also holds a whole tensor's scale.
constexpr Encoding fp8(ActivationScheme activations, int block = 0, int scale_rows = 1) {
  return {.name = "FP8",
          .kind = EncodingKind::fp8,
          .element = DType::f8_e4m3,
          .code_bits = 8,
          .block = block,
          .scale_type = DType::f32,
          .scale_rows = scale_rows,
          .has_row_scale = block == 0,
          .activations = activations};
}

}  // namespace quire::encodings
