#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace quire {

// How one number is stored.
enum class DType : uint8_t { f32, f16, bf16, f8_e4m3, f8_e5m2, f8_e8m0, i8 };

constexpr size_t size_of(DType type) {
  if (type == DType::f32) return 4;
  return type == DType::f16 || type == DType::bf16 ? 2 : 1;
}

constexpr std::string_view name_of(DType type) {
  constexpr std::string_view kNames[] = {"float32", "float16", "bfloat16", "fp8_e4m3", "fp8_e5m2", "fp8_e8m0", "int8"};
  return kNames[static_cast<size_t>(type)];
}

// Widening is exact. Narrowing rounds to nearest, ties to even.

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return static_cast<uint16_t>(bits >> 16 | 0x40);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

constexpr float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7FFFU) << 13;
  if (magnitude >= 0x0F800000) return std::bit_cast<float>(sign | 0x7F800000 | magnitude);
  if (magnitude >= 0x00800000) return std::bit_cast<float>(sign | (magnitude + (112U << 23)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(bits & 0x3FF) * 0x1p-24F));
}

// The magnitude bits of the nearest float with `mantissa` fraction bits and exponent bias `bias`, with no upper limit.
constexpr uint32_t narrow_magnitude(uint32_t magnitude, uint32_t mantissa, uint32_t bias) {
  const uint32_t dropped = 23 - mantissa;
  if (magnitude < (128 - bias) << 23) {
    // Adding a float whose last place is the subnormal step makes the hardware do the rounding.
    const uint32_t magic = (128 - bias + dropped) << 23;
    return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(magic)) - magic;
  }
  return (magnitude - ((127 - bias) << 23) + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
}

constexpr uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const uint32_t narrow = magnitude > 0x7F800000    ? 0x7E00
                          : magnitude >= 0x47800000 ? 0x7C00
                                                    : narrow_magnitude(magnitude, 10, 15);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | narrow);
}

inline constexpr float kMaxE4m3 = 448.0F;

constexpr float e4m3_to_float(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::bit_cast<float>(0x7FC00000U);
  return f16_to_float(static_cast<uint16_t>((bits & 0x80) << 8 | (bits & 0x7F) << 7)) * 256.0F;
}

// Saturates, since the format has no infinity.
constexpr uint8_t float_to_e4m3(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const uint32_t narrow = magnitude > 0x7F800000                           ? 0x7F
                          : magnitude >= std::bit_cast<uint32_t>(kMaxE4m3) ? 0x7E
                                                                           : narrow_magnitude(magnitude, 3, 7);
  return static_cast<uint8_t>((bits >> 24 & 0x80) | narrow);
}

// A bare exponent: 2^(bits - 127).
constexpr float e8m0_to_float(uint8_t bits) {
  return std::bit_cast<float>(bits == 0 ? 1U << 22 : uint32_t{bits} << 23);
}

// Convert `count` numbers. Neither side needs to be aligned. Narrowing a value that `type` holds exactly is lossless.
void widen(DType type, const std::byte* from, size_t count, float* to);
void narrow(DType type, const float* from, size_t count, std::byte* to);

}  // namespace quire
