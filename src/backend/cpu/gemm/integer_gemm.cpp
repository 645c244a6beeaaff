// The integer skeleton. Each span of a token's activations is rounded to int8 under its own scale. Then, for each
// group in ascending order, with `dot` the exact sum of (code - centre) * level,
//
//   sum = fma(fma(offset, -(sum of levels), multiplier * dot), scale, sum)
//
// A bundle is [span][token] of SpanInput.

#include <utility>

#include "backend/cpu/gemm/dots.h"

namespace quire::cpu::QUIRE_TIER {
namespace {

constexpr int kChunkSpans = 8;

using Column = Floats[kVectors];

struct GroupFactors {
  Column multiplier;
  Column offset;
};

template <typename Dot>
struct Tile {
  GroupFactors factors[2 * kChunkSpans];
  Line operands[kChunkSpans][Dot::kSteps];
};
static_assert(sizeof(Tile<WideDot>) <= gemm::kMaxTileBytes);

// What the inner loops are compiled for.
template <typename DotType, int Groups, bool HasOffset>
struct Shape {
  using Dot = DotType;
  static constexpr int kGroups = Groups;  // In a span.
  static constexpr bool kHasOffset = HasOffset;
};

// Returns the scale. NaN or an infinity among the values gets into it, and so into every output.
float quantise_span(const float* values, int8_t* levels) {
  int32_t bits[kSpan];
  std::memcpy(bits, values, sizeof bits);
  int32_t greatest_bits = 0;
#pragma GCC unroll 1
  for (const int32_t value : bits) greatest_bits = std::max(greatest_bits, value & INT32_MAX);
  const auto greatest = __builtin_bit_cast(float, greatest_bits);
  const float inverse = greatest > 0x1p-120F ? kMaxLevel / greatest : 0.0F;
#pragma GCC unroll 1
  for (int at = 0; at < kSpan; ++at) {
    // The addition rounds to nearest, and leaves the integer in the low bits.
    levels[at] = static_cast<int8_t>(__builtin_bit_cast(int32_t, values[at] * inverse + 0x1.8p23F));
  }
  return greatest / kMaxLevel;
}

template <typename S>
void prepare(const Format& format, const float* values, int spans, int slot, int tokens, std::byte* bundle) {
  using Dot = typename S::Dot;
  constexpr int kGroup = kSpan / S::kGroups;
  auto* input = reinterpret_cast<SpanInput<Dot>*>(bundle) + slot;
  for (int span = 0; span < spans; ++span, values += kSpan, input += tokens) {
    int8_t levels[kSpan];
    input->scale = quantise_span(values, levels);
    Dot::arrange(levels, input->words);
    for (int group = 0; group < S::kGroups; ++group) {
      input->corrections[group] = Dot::correction(&levels[group * kGroup], kGroup, format.centre);
      if constexpr (S::kHasOffset) {
        const auto negated_sum = static_cast<int32_t>(DotBase::correction(&levels[group * kGroup], kGroup, 1));
        input->negated_sums[group] = static_cast<float>(negated_sum);
      }
    }
  }
}

[[gnu::flatten, gnu::noinline]] void stage_factors(const Packed& weights, int panel, int first_span, int spans,
                                                   GroupFactors* __restrict factors) {
  const Format& format = weights.format;
  const bool recentred = format.has_zero_points || format.zero != format.centre;
  const auto centre = static_cast<float>(format.centre);
  for_each_group(weights, panel, first_span, spans, [&](int group, const GroupScales& scales) {
    unroll<kVectors>([&](int v) { factors[group].multiplier[v] = scales.multiplier[v]; });
    if (!format.has_offset) return;
    unroll<kVectors>([&](int v) {
      factors[group].offset[v] =
          recentred ? scales.multiplier[v] * (scales.zero[v] - centre) + scales.minimum[v] : scales.minimum[v];
    });
  });
}

template <typename Dot, typename Decoder>
[[gnu::flatten]] void stage(const Packed& weights, int panel, int first_span, int spans, std::byte* staged) {
  auto& tile = *reinterpret_cast<Tile<Dot>*>(staged);
  stage_factors(weights, panel, first_span, spans, tile.factors);
  const int centre = weights.format.centre;
  for (int span = 0; span < spans; ++span) {
    const Decoder codes(weights, panel, first_span + span);
    unroll<Dot::kSteps>([&](int step) {
      unroll<kVectors>([&](int v) { tile.operands[span][step][v] = Dot::operand(codes, step, v, centre); });
    });
  }
}

template <typename S, int Tokens, typename Operand>
[[gnu::always_inline]] inline void add_span(const Operand& operand, const GroupFactors* factors,
                                            const SpanInput<typename S::Dot>* inputs, Column* sums) {
  unroll<S::kGroups>([&](int group) {
    dot_group<typename S::Dot, Tokens, S::kGroups>(operand, inputs, group, [&](int token, int v, Ints dot) {
      Floats product = factors[group].multiplier[v] * to_floats(dot);
      if constexpr (S::kHasOffset) {
        product = fma(factors[group].offset[v], splat(inputs[token].negated_sums[group]), product);
      }
      sums[token][v] = fma(product, splat(inputs[token].scale), sums[token][v]);
    });
  });
}

template <typename S, int Tokens>
[[gnu::flatten]] void multiply(const std::byte* staged, const std::byte* bundle, int spans, float* sums) {
  const auto& tile = *reinterpret_cast<const Tile<typename S::Dot>*>(staged);
  const auto* inputs = reinterpret_cast<const SpanInput<typename S::Dot>*>(bundle);
  for (int span = 0; span < spans; ++span, inputs += Tokens) {
    add_span<S, Tokens>([&](int step, int v) { return tile.operands[span][step][v]; }, &tile.factors[span * S::kGroups],
                        inputs, reinterpret_cast<Column*>(sums));
  }
}

template <typename S, typename Decoder>
[[gnu::flatten]] void stream(const Packed& weights, int first_panel, const std::byte* bundle, float* sums) {
  using Dot = typename S::Dot;
  const int centre = weights.format.centre;
  for (int first_span = 0; first_span < weights.format.spans; first_span += kChunkSpans) {
    const int spans = std::min(kChunkSpans, weights.format.spans - first_span);
#pragma GCC unroll 1
    for (int panel = 0; panel < gemm::kPanelPair; ++panel) {
      GroupFactors factors[S::kGroups * kChunkSpans];
      stage_factors(weights, first_panel + panel, first_span, spans, factors);
      const auto* inputs = reinterpret_cast<const SpanInput<Dot>*>(bundle) + first_span;
      Column& stored = reinterpret_cast<Column*>(sums)[panel];
      Column totals;
      unroll<kVectors>([&](int v) { totals[v] = stored[v]; });
#pragma GCC unroll 1
      for (int span = 0; span < spans; ++span) {
        const Decoder codes(weights, first_panel + panel, first_span + span);
        codes.fetch_ahead();
        add_span<S, 1>([&](int step, int v) { return Dot::operand(codes, step, v, centre); },
                       &factors[span * S::kGroups], inputs + span, &totals);
      }
      unroll<kVectors>([&](int v) { stored[v] = totals[v]; });
    }
  }
}

template <typename S>
Routines routines_of_shape(const Format& format) {
  using Dot = typename S::Dot;
  Routines routines{Dot::kTokens, kChunkSpans, sizeof(SpanInput<Dot>), prepare<S>};
  routines.stage = with_decoder(format, [](auto type) { return &stage<Dot, typename decltype(type)::type>; });
  [&]<int... Index>(std::integer_sequence<int, Index...>) {
    ((routines.multiply[Index] = multiply<S, Index + 1>), ...);
  }(std::make_integer_sequence<int, Dot::kTokens>());
  return routines;
}

template <typename Dot>
Routines routines_of_dot(const Format& format) {
  if (format.group == kSpan) {
    return format.has_offset ? routines_of_shape<Shape<Dot, 1, true>>(format)
                             : routines_of_shape<Shape<Dot, 1, false>>(format);
  }
  return format.has_offset ? routines_of_shape<Shape<Dot, 2, true>>(format)
                           : routines_of_shape<Shape<Dot, 2, false>>(format);
}

// The common formats get a kernel for one token. The others stage their tiles at every batch size.
Routines::Stream stream_for(const Format& format) {
  const auto is = [&format](Codes codes, int bits, int group, bool has_offset) {
    return format.codes == codes && format.code_bits == bits && format.group == group &&
           format.has_offset == has_offset;
  };
  if (is(Codes::sliced, 4, 32, false)) return stream<Shape<NarrowDot, 1, false>, SlicedCodes<4>>;
  if (is(Codes::sliced, 4, 32, true)) return stream<Shape<NarrowDot, 1, true>, SlicedCodes<4>>;
  if (is(Codes::sliced, 5, 32, false)) return stream<Shape<NarrowDot, 1, false>, SlicedCodes<5>>;
  if (is(Codes::sliced, 5, 32, true)) return stream<Shape<NarrowDot, 1, true>, SlicedCodes<5>>;
  if (is(Codes::sliced, 6, 16, false)) return stream<Shape<NarrowDot, 2, false>, SlicedCodes<6>>;
  if (is(Codes::sliced, 8, 32, false)) return stream<Shape<WideDot, 1, false>, SlicedCodes<8>>;
  if (is(Codes::scalar_table, 4, 32, false)) {
    return is_narrow(format) ? stream<Shape<NarrowDot, 1, false>, ScalarTableCodes>
                             : stream<Shape<WideDot, 1, false>, ScalarTableCodes>;
  }
  return nullptr;
}

Routines routines_for(const Format& format) {
  Routines routines = is_narrow(format) ? routines_of_dot<NarrowDot>(format) : routines_of_dot<WideDot>(format);
  routines.stream[0] = stream_for(format);
  return routines;
}

}  // namespace

extern constinit const gemm::IntegerKernels kIntegerGemm{routines_for};

}  // namespace quire::cpu::QUIRE_TIER
