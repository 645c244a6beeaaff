#include "base/dtype.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace quire {
namespace {

template <typename Stored, typename Convert>
void widen_each(const std::byte* from, size_t count, float* to, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    Stored stored;
    std::memcpy(&stored, from + i * sizeof stored, sizeof stored);
    to[i] = convert(stored);
  }
}

template <typename Convert>
void narrow_each(const float* from, size_t count, std::byte* to, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    const auto stored = convert(from[i]);
    std::memcpy(to + i * sizeof stored, &stored, sizeof stored);
  }
}

uint8_t float_to_e5m2(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t narrow = std::isnan(value) ? 0x7F : std::min(narrow_magnitude(bits & 0x7FFFFFFF, 2, 15), 0x7CU);
  return static_cast<uint8_t>((bits >> 24 & 0x80) | narrow);
}

}  // namespace

void widen(DType type, const std::byte* from, size_t count, float* to) {
  switch (type) {
    case DType::f32:
      return widen_each<float>(from, count, to, [](float value) { return value; });
    case DType::f16:
      return widen_each<uint16_t>(from, count, to, [](uint16_t bits) { return f16_to_float(bits); });
    case DType::bf16:
      return widen_each<uint16_t>(from, count, to, [](uint16_t bits) { return bf16_to_float(bits); });
    case DType::f8_e4m3:
      return widen_each<uint8_t>(from, count, to, [](uint8_t bits) { return e4m3_to_float(bits); });
    case DType::f8_e5m2:
      return widen_each<uint8_t>(from, count, to,
                                 [](uint8_t bits) { return f16_to_float(static_cast<uint16_t>(bits << 8)); });
    case DType::f8_e8m0:
      return widen_each<uint8_t>(from, count, to, [](uint8_t bits) { return e8m0_to_float(bits); });
    case DType::i8:
      return widen_each<int8_t>(from, count, to, [](int8_t value) { return static_cast<float>(value); });
  }
}

void narrow(DType type, const float* from, size_t count, std::byte* to) {
  switch (type) {
    case DType::f32:
      return narrow_each(from, count, to, [](float value) { return value; });
    case DType::f16:
      return narrow_each(from, count, to, [](float value) { return float_to_f16(value); });
    case DType::bf16:
      return narrow_each(from, count, to, [](float value) { return float_to_bf16(value); });
    case DType::f8_e4m3:
      return narrow_each(from, count, to, [](float value) { return float_to_e4m3(value); });
    case DType::f8_e5m2:
      return narrow_each(from, count, to, float_to_e5m2);
    case DType::f8_e8m0:
      return narrow_each(from, count, to,
                         [](float value) { return static_cast<uint8_t>(std::bit_cast<uint32_t>(value) >> 23); });
    case DType::i8:
      return narrow_each(from, count, to, [](float value) {
        return static_cast<int8_t>(std::nearbyint(std::fmin(std::fmax(value, -128.0F), 127.0F)));
      });
  }
}

}  // namespace quire
