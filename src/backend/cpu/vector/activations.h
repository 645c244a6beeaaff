#pragma once

#include "backend/cpu/vector/simd.h"
#include "program/op_kinds.h"

namespace quire::cpu::QUIRE_TIER {

inline Floats magnitude(Floats x) { return x < 0.0F ? -x : x; }

inline Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp(-x)); }

// Near zero the quotient cancels, so the series serves there.
inline Floats tanh(Floats x) {
  const Floats square = x * x;
  Floats series = fma(square, splat(62.0F / 2835), splat(-17.0F / 315));
  series = fma(square, series, splat(2.0F / 15));
  series = fma(square, series, splat(-1.0F / 3));
  return magnitude(x) < 0.3F ? fma(x * square, series, x) : 1.0F - 2.0F / (1.0F + exp(x + x));
}

inline Floats soft_cap(Floats x, float cap) { return cap > 0 ? cap * tanh(x / cap) : x; }

// The normal distribution's tail is from Abramowitz and Stegun's formula 7.1.26, whose error is at most 1.5e-7.
inline Floats gelu(Floats x) {
  const Floats z = magnitude(x) * 0.707106781F;
  const Floats t = 1.0F / fma(z, splat(0.3275911F), splat(1.0F));
  Floats sum = fma(t, splat(1.061405429F), splat(-1.453152027F));
  sum = fma(t, sum, splat(1.421413741F));
  sum = fma(t, sum, splat(-0.284496736F));
  sum = fma(t, sum, splat(0.254829592F));
  const Floats tail = 0.5F * t * sum * exp(-z * z);
  return x * (x < 0.0F ? tail : 1.0F - tail);
}

// max(x, 0) + ln(1 + e), where e = exp(-|x|) and ln(1 + e) = 2 atanh(e / (2 + e)).
inline Floats softplus(Floats x) {
  const Floats e = exp(-magnitude(x));
  const Floats s = e / (2.0F + e);
  Floats sum = splat(2.0F / 15);
  for (int power = 13; power > 0; power -= 2) sum = fma(sum, s * s, splat(2.0F / static_cast<float>(power)));
  return fma(sum, s, max(Floats{}, x));
}

[[gnu::always_inline]] inline Floats activate(Activation activation, Floats x) {
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::silu:
      return silu(x);
    case Activation::gelu_tanh:
      return gelu_tanh(x);
    case Activation::gelu:
      return gelu(x);
    case Activation::relu:
      return max(Floats{}, x);
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::tanh:
      return tanh(x);
    case Activation::softplus:
      return softplus(x);
    case Activation::relu_squared:
      return x < 0.0F ? Floats{} : x * x;
  }
  __builtin_unreachable();
}

}  // namespace quire::cpu::QUIRE_TIER
