#pragma once

#include "program/op_kinds.h"

namespace quire::cuda {

__device__ __forceinline__ float times_sigmoid(float factor, float x) { return __fdividef(factor, 1.0F + __expf(-x)); }
__device__ __forceinline__ float sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }
__device__ __forceinline__ float softplus(float x) { return x > 20.0F ? x : log1pf(expf(x)); }

// For silu and gelu_tanh, whose (1 + tanh u) / 2 is the sigmoid of 2u.
__device__ __forceinline__ float self_gate(Activation activation, float x) {
  return times_sigmoid(x, activation == Activation::silu ? x : x * fmaf(0.0713548163F, x * x, 1.59576912F));
}

// Here and below, comparisons keep a NaN, which fminf and fmaxf would drop.
__device__ __forceinline__ float relu_squared(float x) { return x < 0 ? 0.0F : x * x; }

// For Limiting::shifted, before and after.
__device__ __forceinline__ float clamped_gate(const GateLimit& limit, float gate, float up) {
  const bool shifted = limit.kind == Limiting::shifted;
  const bool after = limit.kind == Limiting::after;
  gate = !after && gate > limit.gate ? limit.gate : gate;
  gate = times_sigmoid(gate, (shifted ? 1.702F : 1.0F) * gate);
  gate = after && gate > limit.gate ? limit.gate : gate;
  up = fabsf(up) > limit.gate ? copysignf(limit.gate, up) : up;
  return gate * (up + (shifted ? 1.0F : 0.0F));
}

// For Limiting::soft.
__device__ __forceinline__ float capped_gate(const GateLimit& limit, float gate, float up) {
  const auto capped = [](float x, float cap) { return cap > 0 ? cap * tanhf(__fdividef(x, cap)) : x; };
  return times_sigmoid(capped(gate, limit.gate), gate) * capped(up, limit.up);
}

__device__ __forceinline__ float limited_gate(const GateLimit& limit, float gate, float up) {
  return limit.kind == Limiting::soft ? capped_gate(limit, gate, up) : clamped_gate(limit, gate, up);
}

__device__ __forceinline__ float apply(Activation activation, float x) {
  switch (activation) {
    case Activation::silu:
    case Activation::gelu_tanh:
      return self_gate(activation, x);
    case Activation::gelu:
      return 0.5F * x * (1.0F + erff(x * 0.707106781F));
    case Activation::relu:
      return x < 0 ? 0.0F : x;
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::tanh:
      return tanhf(x);
    case Activation::softplus:
      return softplus(x);
    case Activation::relu_squared:
      return relu_squared(x);
    case Activation::none:
      break;
  }
  return x;
}

}  // namespace quire::cuda
