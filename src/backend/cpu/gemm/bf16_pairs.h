#pragma once

#include "backend/cpu/gemm/lanes.h"

// The arithmetic of bfloat16 weights in a bfloat16 program, chosen so that VDPBF16PS and plain FMAs give the same bits.
//
// Activations are rounded to bfloat16. An output is one chain of FMAs over ascending pairs of columns, the odd column
// of each first, and a subnormal weight counts as zero. The instruction also flushes subnormal sums, so there must be
// none: activations are raised by kInputGain, and those too small to keep every product a multiple of the least normal
// number count as zero.
namespace quire::cpu::QUIRE_TIER {

inline constexpr float kInputGain = 0x1p64F;
inline constexpr float kLeastInput = 0x1p-48F;

// The low half of each lane is zero.
inline Words round_inputs(Floats values) {
  const auto bits = reinterpret_cast<Words>(values * kInputGain);
  const Words rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000;
  const Words magnitude = bits & 0x7FFFFFFF;
  const Words kept = magnitude < __builtin_bit_cast(uint32_t, kLeastInput* kInputGain) ? Words{} : rounded;
  return magnitude > 0x7F800000 ? splat_word(0x7FC00000) : kept;
}

}  // namespace quire::cpu::QUIRE_TIER
