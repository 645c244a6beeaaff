#pragma once

#include "backend/cpu/gemm/dots.h"

// Winograd's inner product, for cores with twice as many adders as multipliers. For codes c, d and activations x, y,
//
//   (x + d) * (y + c) = x * c + y * d + x * y + c * d
//
// so two additions and one dot instruction do the work of two, less a term of the token's alone and one of the row's.
// Format::max_level leaves room for those additions in a byte: x is raised to be unsigned, and y lowered to stay
// signed.
namespace quire::cpu::QUIRE_TIER {

struct CrossedDot : WideDot {
  // Crossing the last pair of steps too would leave the adders busier than the multipliers.
  static constexpr int kCrossedSteps = 6;
  // Sums start from this number's bits, so that one float subtraction both removes the row's term and converts.
  static constexpr uint32_t kBias = __builtin_bit_cast(uint32_t, 0x1.8p23F);

  static Words add_bytes(Words left, Words right) {
    return reinterpret_cast<Words>(reinterpret_cast<Bytes>(left) + reinterpret_cast<Bytes>(right));
  }
  static Sum add_crossed(Sum sum, Words c, Words d, Words x, Words y) {
    return add(sum, add_bytes(x, d), add_bytes(y, c));
  }

  // Shifts a prepared span's activations, and takes the token's terms from its corrections.
  template <int Groups>
  static void cross(SpanInput<CrossedDot>& input, int max_level) {
    using Quads = uint32_t __attribute__((vector_size(kSpan)));
    const int lowered = max_level - 128;
    const auto raise = static_cast<int>(kEachByte * max_level);
    const auto lower = static_cast<int>(kEachByte * static_cast<uint8_t>(lowered));
    auto* words = reinterpret_cast<__m256i*>(input.words);
    const __m256i shifted =
        _mm256_add_epi8(_mm256_loadu_si256(words), _mm256_setr_epi32(raise, lower, raise, lower, raise, lower, 0, 0));
    _mm256_storeu_si256(words, shifted);
    const auto terms = reinterpret_cast<Quads>(
        _mm256_dpbusd_epi32(_mm256_set1_epi32(-4 * max_level * lowered), shifted, _mm256_srli_epi64(shifted, 32)));
    unroll<Groups>([&](int group) { input.corrections[group] += kBias; });
    unroll<kCrossedSteps / 2>([&](int pair) { input.corrections[2 * pair * Groups / kSteps] -= terms[2 * pair]; });
  }

  // What a group's sum comes to where every activation is zero.
  template <int Groups>
  static Floats row_term(const Line* operands, int group, int v, int max_level) {
    const Words raised = splat_word(kEachByte * max_level);
    Sum sum = start(kBias);
    unroll<kSteps / Groups / 2>([&](int pair) {
      const int step = group * kSteps / Groups + 2 * pair;
      if (step >= kCrossedSteps) return;
      sum = add_crossed(sum, operands[step][v], operands[step + 1][v], raised, raised ^ kEachByte * 0x80);
    });
    return reinterpret_cast<Floats>(sum);
  }

  // As dot_group(), but each sum is a float that still holds its row's term.
  template <int Tokens, int Groups, typename Operand, typename Use>
  [[gnu::always_inline]] static void dot(const Operand& operand, const SpanInput<CrossedDot>* inputs, int group,
                                         const Use& use) {
    Sum sums[Tokens][kVectors];
    unroll<Tokens>(
        [&](int token) { unroll<kVectors>([&](int v) { sums[token][v] = start(inputs[token].corrections[group]); }); });
    unroll<kSteps / Groups / 2>([&](int pair) {
      const int step = group * kSteps / Groups + 2 * pair;
      unroll<Tokens>([&](int token) {
        const Words x = splat_word(inputs[token].words[step]);
        const Words y = splat_word(inputs[token].words[step + 1]);
        unroll<kVectors>([&](int v) {
          const Words c = operand(step, v);
          const Words d = operand(step + 1, v);
          Sum& sum = sums[token][v];
          sum = step < kCrossedSteps ? add_crossed(sum, c, d, x, y) : add(add(sum, c, x), d, y);
        });
      });
    });
    unroll<Tokens>(
        [&](int token) { unroll<kVectors>([&](int v) { use(token, v, reinterpret_cast<Floats>(sums[token][v])); }); });
  }
};

}  // namespace quire::cpu::QUIRE_TIER
