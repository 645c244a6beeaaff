#pragma once

#include <concepts>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace quire {

// Arithmetic on sizes that come from files or requests. `what` names the quantity in the error.

template <std::integral T>
T checked_add(T a, T b, std::string_view what) {
  T sum;
  if (__builtin_add_overflow(a, b, &sum)) fail("{} overflows: {} + {}", what, a, b);
  return sum;
}

template <std::integral T>
T checked_mul(T a, T b, std::string_view what) {
  T product;
  if (__builtin_mul_overflow(a, b, &product)) fail("{} overflows: {} * {}", what, a, b);
  return product;
}

template <std::integral To, std::integral From>
To checked_cast(From value, std::string_view what) {
  if (!std::in_range<To>(value)) fail("{} is out of range: {}", what, value);
  return static_cast<To>(value);
}

template <std::integral T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace quire
