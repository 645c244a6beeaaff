#pragma once

#include "backend/cpu/gemm/decoders.h"

// How each tier sums the products of a group's codes, less their centre, and a token's int8 activations. The sums are
// exact, so all agree. A span takes kSteps instructions for each vector of rows and token:
//
//   operand(codes, step, v, centre)   the weights' side of a step, which a tile stages
//   arrange(levels, words)            the activations' side: one word a step
//   correction(levels, count, centre) what a group's sum starts from, where operands keep their centre
//   finish(add(... add(start(correction), operand, word) ...))
//
// NarrowDot may keep a group's sum in two 16-bit halves. WideDot takes any codes.
namespace quire::cpu::QUIRE_TIER {

inline bool is_narrow(const Format& format) {
  return format.magnitude * format.max_level * (format.group / 2) <= INT16_MAX;
}

// Unsigned codes by signed activations, a quad at a time, into 32 bits.
struct DotBase {
  static constexpr int kSteps = kSpanQuads;
  static constexpr int kTokens = 4;
  using Sum = Ints;

  template <typename Decoder>
  static Words operand(const Decoder& codes, int step, int v, int /*centre*/) {
    return codes.quad(step, v);
  }
  static void arrange(const int8_t* levels, uint32_t* words) { std::memcpy(words, levels, kSpan); }
  static uint32_t correction(const int8_t* levels, int count, int centre) {
    int sum = 0;
    for (int at = 0; at < count; ++at) sum += levels[at];
    return -centre * sum;
  }
  static Sum start(uint32_t correction) { return reinterpret_cast<Ints>(splat_word(correction)); }
  static Ints finish(Sum sum) { return sum; }
};

#if defined(QUIRE_TIER_PORTABLE) || defined(QUIRE_TIER_AVX2)

// 16-bit products: a quad's even columns, then its odd ones.
struct WideDot : DotBase {
  static constexpr int kSteps = 2 * kSpanQuads;
  static constexpr int kTokens = 8 / kVectors;

  template <typename Decoder>
  static Words operand(const Decoder& codes, int step, int v, int /*centre*/) {
    using Halves = uint16_t __attribute__((vector_size(4 * kLanes)));
    const auto pairs = reinterpret_cast<Halves>(codes.quad(step / 2, v));
    return reinterpret_cast<Words>(step % 2 == 0 ? pairs & 0xFF : pairs >> 8);
  }
  static void arrange(const int8_t* levels, uint32_t* words) {
    int16_t wide[kSpan];
    for (int at = 0; at < kSpan; at += 4) {
      wide[at] = levels[at];
      wide[at + 1] = levels[at + 2];
      wide[at + 2] = levels[at + 1];
      wide[at + 3] = levels[at + 3];
    }
    std::memcpy(words, wide, sizeof wide);
  }
  static Sum add(Sum sum, Words operand, Words inputs) {
#if defined(QUIRE_TIER_PORTABLE)
    const auto products = reinterpret_cast<Ints>(reinterpret_cast<Shorts>(operand) * reinterpret_cast<Shorts>(inputs));
    return sum + (products << 16 >> 16) + (products >> 16);
#else
    sum += reinterpret_cast<Ints>(
        _mm256_madd_epi16(reinterpret_cast<__m256i>(operand), reinterpret_cast<__m256i>(inputs)));
    asm("" : "+x"(sum));  // Or the compiler regroups the additions, and spills.
    return sum;
#endif
  }
};

#if defined(QUIRE_TIER_PORTABLE)
using NarrowDot = WideDot;
#else
// The halves wrap around on the way, but each starts from its own correction and so ends in range.
struct NarrowDot : DotBase {
  using Sum = __m256i;

  static uint32_t correction(const int8_t* levels, int count, int centre) {
    int low = 0;
    int high = 0;
    for (int at = 0; at < count; at += 4) {
      low += levels[at] + levels[at + 1];
      high += levels[at + 2] + levels[at + 3];
    }
    return static_cast<uint16_t>(-centre * low) | static_cast<uint32_t>(-centre * high) << 16;
  }
  static Sum start(uint32_t correction) { return reinterpret_cast<Sum>(splat_word(correction)); }
  static Sum add(Sum sum, Words operand, Words inputs) {
    sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(reinterpret_cast<Sum>(operand), reinterpret_cast<Sum>(inputs)));
    asm("" : "+x"(sum));
    return sum;
  }
  static Ints finish(Sum sum) { return reinterpret_cast<Ints>(_mm256_madd_epi16(sum, _mm256_set1_epi16(1))); }
};
#endif

#elif defined(__x86_64__)

struct WideDot : DotBase {
  static Sum add(Sum sum, Words operand, Words inputs) {
#if defined(__AVX512F__)
    return reinterpret_cast<Sum>(_mm512_dpbusd_epi32(reinterpret_cast<__m512i>(sum), reinterpret_cast<__m512i>(operand),
                                                     reinterpret_cast<__m512i>(inputs)));
#else
    return reinterpret_cast<Sum>(_mm256_dpbusd_avx_epi32(
        reinterpret_cast<__m256i>(sum), reinterpret_cast<__m256i>(operand), reinterpret_cast<__m256i>(inputs)));
#endif
  }
};
using NarrowDot = WideDot;

#else

// Arm multiplies signed by signed, so operands lose their centre and sums need no correction.
struct SignedDotBase : DotBase {
  template <typename Decoder>
  static Words operand(const Decoder& codes, int step, int v, int centre) {
    return reinterpret_cast<Words>(reinterpret_cast<Bytes>(codes.quad(step, v)) - static_cast<uint8_t>(centre));
  }
  static uint32_t correction(const int8_t* /*levels*/, int /*count*/, int /*centre*/) { return 0; }
  static Sum start(uint32_t /*correction*/) { return Sum{}; }
  static int8x16_t as_signed(Words words) { return reinterpret_cast<int8x16_t>(words); }
};

#if defined(QUIRE_TIER_NEON)

// The first two rows' products, and the last two's.
struct NarrowDot : SignedDotBase {
  static constexpr int kTokens = 2;
  using Sum = int16x8x2_t;

  static Sum start(uint32_t /*correction*/) { return Sum{}; }
  static Sum add(Sum sum, Words operand, Words inputs) {
    return {vmlal_s8(sum.val[0], vget_low_s8(as_signed(operand)), vget_low_s8(as_signed(inputs))),
            vmlal_high_s8(sum.val[1], as_signed(operand), as_signed(inputs))};
  }
  static Ints finish(Sum sum) { return vpaddq_s32(vpaddlq_s16(sum.val[0]), vpaddlq_s16(sum.val[1])); }
};

struct WideDot : SignedDotBase {
  static constexpr int kTokens = 2;
  using Sum = int32x4x2_t;

  static Sum start(uint32_t /*correction*/) { return Sum{}; }
  static Sum add(Sum sum, Words operand, Words inputs) {
    return {vpadalq_s16(sum.val[0], vmull_s8(vget_low_s8(as_signed(operand)), vget_low_s8(as_signed(inputs)))),
            vpadalq_s16(sum.val[1], vmull_high_s8(as_signed(operand), as_signed(inputs)))};
  }
  static Ints finish(Sum sum) { return vpaddq_s32(sum.val[0], sum.val[1]); }
};

#elif defined(QUIRE_TIER_DOTPROD)

struct WideDot : SignedDotBase {
  static Sum add(Sum sum, Words operand, Words inputs) { return vdotq_s32(sum, as_signed(operand), as_signed(inputs)); }
};
using NarrowDot = WideDot;

#else

// An operand is eight columns of the first two rows at an even step, and of the last two at an odd one.
struct WideDot : SignedDotBase {
  template <typename Decoder>
  static Words operand(const Decoder& codes, int step, int v, int centre) {
    const Words first = SignedDotBase::operand(codes, step & ~1, v, centre);
    const Words second = SignedDotBase::operand(codes, step | 1, v, centre);
    return step % 2 == 0 ? vzip1q_u32(first, second) : vzip2q_u32(first, second);
  }
};
using NarrowDot = WideDot;

#endif
#endif

// One token's activations in one span.
template <typename Dot>
struct SpanInput {
  uint32_t words[Dot::kSteps];
  float scale;
  uint32_t corrections[2];  // Of each group.
  float negated_sums[2];    // Of each group's levels.
};

// Calls use(token, v, sums) with the sums of group `group` of a span that has `Groups`.
template <typename Dot, int Tokens, int Groups, typename Operand, typename Use>
[[gnu::always_inline]] inline void dot_group(const Operand& operand, const SpanInput<Dot>* inputs, int group,
                                             const Use& use) {
  constexpr int kSteps = Dot::kSteps / Groups;
#if defined(QUIRE_TIER_I8MM)
  // One instruction multiplies two tokens by two rows. An odd token out is paired with itself.
  constexpr int kPairs = (Tokens + 1) / 2;
  int32x4_t sums[kPairs][kVectors][2] = {};
  unroll<kSteps>([&](int index) {
    const int step = group * kSteps + index;
    const auto octet = [&](int token) { return vld1_u32(&inputs[std::min(token, Tokens - 1)].words[step & ~1]); };
    unroll<kPairs * kVectors>([&](int at) {
      const int pair = at / kVectors;
      int32x4_t& sum = sums[pair][at % kVectors][index % 2];
      sum = vmmlaq_s32(sum, Dot::as_signed(vcombine_u32(octet(2 * pair), octet(2 * pair + 1))),
                       Dot::as_signed(operand(step, at % kVectors)));
    });
  });
  unroll<Tokens * kVectors>([&](int at) {
    const int token = at / kVectors;
    const int64x2_t first = vreinterpretq_s64_s32(sums[token / 2][at % kVectors][0]);
    const int64x2_t second = vreinterpretq_s64_s32(sums[token / 2][at % kVectors][1]);
    use(token, at % kVectors,
        vreinterpretq_s32_s64(token % 2 == 0 ? vzip1q_s64(first, second) : vzip2q_s64(first, second)));
  });
#else
  typename Dot::Sum sums[Tokens][kVectors];
  unroll<Tokens>([&](int token) {
    unroll<kVectors>([&](int v) { sums[token][v] = Dot::start(inputs[token].corrections[group]); });
  });
  unroll<kSteps>([&](int index) {
    const int step = group * kSteps + index;
    Line operands;
    unroll<kVectors>([&](int v) { operands[v] = operand(step, v); });
    unroll<Tokens>([&](int token) {
      const Words word = splat_word(inputs[token].words[step]);
      unroll<kVectors>([&](int v) { sums[token][v] = Dot::add(sums[token][v], operands[v], word); });
    });
  });
  unroll<Tokens>([&](int token) { unroll<kVectors>([&](int v) { use(token, v, Dot::finish(sums[token][v])); }); });
#endif
}

}  // namespace quire::cpu::QUIRE_TIER
