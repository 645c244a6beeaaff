// The integer skeleton. Each span of a token's activations is rounded to int8 under its own scale. Then, for each
// span in ascending order, with `dot` a group's exact sum of (code - centre) * level,
//
//   product = fma(offset, -(sum of levels), multiplier * dot)
//   product = fma(offset, -(sum of levels), fma(multiplier, dot, product))    for a second group
//   sum = fma(product, scale, sum)
//
// A bundle is [span][token] of SpanInput.

#include <utility>

#include "backend/cpu/gemm/dots.h"
#if defined(QUIRE_TIER_ZEN4)
#include "backend/cpu/gemm/crossed_dot.h"
#endif

namespace quire::cpu::QUIRE_TIER {
namespace {

constexpr int kChunkSpans = 8;

using Column = Floats[kVectors];

struct GroupFactors {
  Column multiplier;
  Column offset;
  Column row_term;  // Of a crossed dot.
};

template <typename Dot>
concept Crossed = Dot::kCrossedSteps > 0;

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
float quantise_span(const float* values, float max_level, int8_t* levels) {
  int32_t bits[kSpan];
  std::memcpy(bits, values, sizeof bits);
  int32_t greatest_bits = 0;
#pragma GCC unroll 1
  for (const int32_t value : bits) greatest_bits = std::max(greatest_bits, value & INT32_MAX);
  const auto greatest = __builtin_bit_cast(float, greatest_bits);
  const float inverse = greatest > 0x1p-120F ? max_level / greatest : 0.0F;
#pragma GCC unroll 1
  for (int at = 0; at < kSpan; ++at) {
    // The addition rounds to nearest, and leaves the integer in the low bits.
    levels[at] = static_cast<int8_t>(__builtin_bit_cast(int32_t, values[at] * inverse + 0x1.8p23F));
  }
  return greatest / max_level;
}

void residual(const Format& format, const float* values, int spans, float* lost) {
  for (int span = 0; span < spans; ++span, values += kSpan, lost += kSpan) {
    int8_t levels[kSpan];
    const float scale = quantise_span(values, static_cast<float>(format.max_level), levels);
#pragma GCC unroll 1
    for (int at = 0; at < kSpan; ++at) lost[at] = values[at] - scale * static_cast<float>(levels[at]);
  }
}

template <typename S>
void prepare(const Format& format, const float* values, int spans, int slot, int tokens, std::byte* bundle) {
  using Dot = typename S::Dot;
  constexpr int kGroup = kSpan / S::kGroups;
  auto* input = reinterpret_cast<SpanInput<Dot>*>(bundle) + slot;
  for (int span = 0; span < spans; ++span, values += kSpan, input += tokens) {
    int8_t levels[kSpan];
    input->scale = quantise_span(values, static_cast<float>(format.max_level), levels);
    Dot::arrange(levels, input->words);
    for (int group = 0; group < S::kGroups; ++group) {
      input->corrections[group] = Dot::correction(&levels[group * kGroup], kGroup, format.centre);
      if constexpr (S::kHasOffset) {
        const auto negated_sum = static_cast<int32_t>(DotBase::correction(&levels[group * kGroup], kGroup, 1));
        input->negated_sums[group] = static_cast<float>(negated_sum);
      }
    }
    if constexpr (Crossed<Dot>) Dot::template cross<S::kGroups>(*input, format.max_level);
  }
}

[[gnu::flatten, gnu::noinline]] void stage_factors(const Packed& weights, int panel, int first_span, int spans,
                                                   GroupFactors* __restrict factors) {
  const Format& format = weights.format;
  const bool recentred = format.has_zero_points || format.zero != format.centre;
  const auto centre = static_cast<float>(format.centre);
  const bool has_offset = format.has_offset;
  const auto store_factors = [&](int group, const GroupScales& scales) {
    unroll<kVectors>([&](int v) { factors[group].multiplier[v] = scales.multiplier[v]; });
    if (!has_offset) return;
    unroll<kVectors>([&](int v) {
      factors[group].offset[v] =
          recentred ? scales.multiplier[v] * (scales.zero[v] - centre) + scales.minimum[v] : scales.minimum[v];
    });
  };
  switch (format.common_scaling) {
    case 0:
      return for_each_common_group<0>(weights, panel, first_span, spans, store_factors);
    case 1:
      return for_each_common_group<1>(weights, panel, first_span, spans, store_factors);
    case 2:
      return for_each_common_group<2>(weights, panel, first_span, spans, store_factors);
    default:
      return for_each_group(weights, panel, first_span, spans, store_factors);
  }
}

template <typename Dot, typename Decoder>
[[gnu::always_inline]] inline void decode_span(const Decoder& codes, int centre, Line* operands) {
  unroll<Dot::kSteps>(
      [&](int step) { unroll<kVectors>([&](int v) { operands[step][v] = Dot::operand(codes, step, v, centre); }); });
}

template <typename Dot, int Groups>
[[gnu::always_inline]] inline void find_row_terms([[maybe_unused]] const Line* operands, [[maybe_unused]] int max_level,
                                                  [[maybe_unused]] GroupFactors* factors) {
  if constexpr (Crossed<Dot>) {
    unroll<Groups>([&](int group) {
      unroll<kVectors>(
          [&](int v) { factors[group].row_term[v] = Dot::template row_term<Groups>(operands, group, v, max_level); });
    });
  }
}

template <typename Dot, typename Decoder>
[[gnu::flatten]] void stage(const Packed& weights, int panel, int first_span, int spans, std::byte* staged) {
  auto& tile = *reinterpret_cast<Tile<Dot>*>(staged);
  stage_factors(weights, panel, first_span, spans, tile.factors);
  const int centre = weights.format.centre;
  const int max_level = weights.format.max_level;
  const int group = weights.format.group;
  for (int span = 0; span < spans; ++span) {
    decode_span<Dot>(Decoder(weights, panel, first_span + span), centre, tile.operands[span]);
    if (group == kSpan) find_row_terms<Dot, 1>(tile.operands[span], max_level, &tile.factors[span]);
    if (group != kSpan) find_row_terms<Dot, 2>(tile.operands[span], max_level, &tile.factors[2 * span]);
  }
}

template <int Tokens>
[[gnu::always_inline]] inline void copy_sums(const Column* from, Column* to) {
  unroll<Tokens>([&](int token) { unroll<kVectors>([&](int v) { to[token][v] = from[token][v]; }); });
}

template <typename S, int Tokens, typename Operand>
[[gnu::always_inline]] inline void add_span(const Operand& operand, const GroupFactors* factors,
                                            const SpanInput<typename S::Dot>* inputs, Column* sums) {
  using Dot = typename S::Dot;
  Column products[Tokens];
  unroll<S::kGroups>([&](int group) {
    const auto add = [&](int token, int v, Floats dot) {
      Floats& product = products[token][v];
      product = group == 0 ? factors[group].multiplier[v] * dot : fma(factors[group].multiplier[v], dot, product);
      if constexpr (S::kHasOffset) {
        product = fma(factors[group].offset[v], splat(inputs[token].negated_sums[group]), product);
      }
      if (group == S::kGroups - 1) sums[token][v] = fma(product, splat(inputs[token].scale), sums[token][v]);
    };
    if constexpr (Crossed<Dot>) {
      Dot::template dot<Tokens, S::kGroups>(operand, inputs, group, [&](int token, int v, Floats sum) {
        add(token, v, sum - factors[group].row_term[v]);
      });
    } else {
      dot_group<Dot, Tokens, S::kGroups>(operand, inputs, group,
                                         [&](int token, int v, Ints dot) { add(token, v, to_floats(dot)); });
    }
  });
}

template <typename S, int Tokens>
[[gnu::flatten]] void multiply(const std::byte* staged, const std::byte* bundle, int spans, float* sums) {
  const auto& tile = *reinterpret_cast<const Tile<typename S::Dot>*>(staged);
  const auto* inputs = reinterpret_cast<const SpanInput<typename S::Dot>*>(bundle);
  const auto add_spans = [&](Column* totals) {
    for (int span = 0; span < spans; ++span, inputs += Tokens) {
      add_span<S, Tokens>([&](int step, int v) { return tile.operands[span][step][v]; },
                          &tile.factors[span * S::kGroups], inputs, totals);
    }
  };
  auto* stored = reinterpret_cast<Column*>(sums);
  if constexpr (4 * Tokens * kVectors <= kRegisters) {
    Column totals[Tokens];
    copy_sums<Tokens>(stored, totals);
    add_spans(totals);
    copy_sums<Tokens>(totals, stored);
  } else {
    add_spans(stored);
  }
}

// Calls use(codes, factors, span) for each span of a panel, reading memory in the order in which it lies.
template <typename S, typename Decoder, typename Use>
[[gnu::always_inline]] inline void for_each_span(const Packed& weights, int panel, const Use& use) {
  if constexpr (S::kGroups == 1 && !S::kHasOffset) {
    // Memory is the limit for these, and a pause to stage a chunk's scales would lose a tenth of its bandwidth.
    if (weights.format.common_scaling == 0) {
      return for_each_common_group<0>(weights, panel, 0, weights.format.spans,
                                      [&](int span, const GroupScales& scales) {
                                        GroupFactors factors;
                                        unroll<kVectors>([&](int v) { factors.multiplier[v] = scales.multiplier[v]; });
                                        const Decoder codes(weights, panel, span);
                                        codes.fetch_ahead();
                                        use(codes, &factors, span);
                                      });
    }
  }
  for (int first_span = 0; first_span < weights.format.spans; first_span += kChunkSpans) {
    const int spans = std::min(kChunkSpans, weights.format.spans - first_span);
    GroupFactors factors[S::kGroups * kChunkSpans];
    stage_factors(weights, panel, first_span, spans, factors);
#pragma GCC unroll 1
    for (int span = 0; span < spans; ++span) {
      const Decoder codes(weights, panel, first_span + span);
      codes.fetch_ahead();
      use(codes, &factors[span * S::kGroups], first_span + span);
    }
  }
}

// The sums stay in registers.
template <typename S, typename Decoder, int Tokens>
[[gnu::flatten]] void stream_few(const Packed& weights, int first_panel, const std::byte* bundle, int /*tokens*/,
                                 float* sums) {
  using Dot = typename S::Dot;
  const int centre = weights.format.centre;
  const auto* inputs = reinterpret_cast<const SpanInput<Dot>*>(bundle);
#pragma GCC unroll 1
  for (int panel = 0; panel < gemm::kPanelPair; ++panel) {
    Column totals[Tokens] = {};
    for_each_span<S, Decoder>(weights, first_panel + panel, [&](const Decoder& codes, GroupFactors* factors, int span) {
      add_span<S, Tokens>([&](int step, int v) { return Dot::operand(codes, step, v, centre); }, factors,
                          inputs + span * Tokens, totals);
    });
    copy_sums<Tokens>(totals, reinterpret_cast<Column*>(sums) + panel * Tokens);
  }
}

// A span's operands stay in registers.
template <typename S, typename Decoder>
[[gnu::flatten]] void stream_many(const Packed& weights, int first_panel, const std::byte* bundle, int tokens,
                                  float* sums) {
  using Dot = typename S::Dot;
  const int centre = weights.format.centre;
  const int max_level = weights.format.max_level;
#pragma GCC unroll 1
  for (int panel = 0; panel < gemm::kPanelPair; ++panel) {
    const auto* inputs = reinterpret_cast<const SpanInput<Dot>*>(bundle);
    Column* totals = reinterpret_cast<Column*>(sums) + panel * tokens;
    for_each_span<S, Decoder>(weights, first_panel + panel,
                              [&](const Decoder& codes, GroupFactors* factors, int /*span*/) {
                                Line operands[Dot::kSteps];
                                decode_span<Dot>(codes, centre, operands);
                                find_row_terms<Dot, S::kGroups>(operands, max_level, factors);
                                const auto operand = [&](int step, int v) { return operands[step][v]; };
                                int token = 0;
#pragma GCC unroll 1
                                for (; token + 2 <= tokens; token += 2)
                                  add_span<S, 2>(operand, factors, inputs + token, totals + token);
#pragma GCC unroll 1
                                for (; token < tokens; ++token)
                                  add_span<S, 1>(operand, factors, inputs + token, totals + token);
                                inputs += tokens;
                              });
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

// The fastest for a batch, where the codes are small.
#if defined(QUIRE_TIER_ZEN4)
using BatchDot = CrossedDot;
#else
using BatchDot = NarrowDot;
#endif

// `Few` multiplies one or two tokens, too few to repay a crossed dot's row terms, and `Many` more.
template <typename Few, typename Many, int Groups, bool HasOffset, typename Decoder>
void use_streamers(Routines& routines) {
  using FewShape = Shape<Few, Groups, HasOffset>;
  routines.streamers[0] = {prepare<FewShape>, stream_few<FewShape, Decoder, 1>};
  routines.streamers[1] = {prepare<FewShape>, stream_few<FewShape, Decoder, 2>};
  if constexpr (2 * Many::kSteps * kVectors <= kRegisters) {
    using ManyShape = Shape<Many, Groups, HasOffset>;
    for (int index = 2; index < gemm::kMaxStreamTokens; ++index) {
      routines.streamers[index] = {prepare<ManyShape>, stream_many<ManyShape, Decoder>};
    }
  }
}

template <int Groups, bool HasOffset, typename Decoder>
constexpr auto kUseSmallCodes = use_streamers<NarrowDot, BatchDot, Groups, HasOffset, Decoder>;

// The common formats stream small batches. The others stage their tiles at every batch size.
void add_streamers(const Format& format, Routines& routines) {
  const auto is = [&format](Codes codes, int bits, int group, bool has_offset) {
    return format.codes == codes && format.code_bits == bits && format.group == group &&
           format.has_offset == has_offset;
  };
  if (is(Codes::sliced, 4, 32, false)) kUseSmallCodes<1, false, SlicedCodes<4>>(routines);
  if (is(Codes::sliced, 4, 32, true)) kUseSmallCodes<1, true, SlicedCodes<4>>(routines);
  if (is(Codes::sliced, 5, 32, false)) kUseSmallCodes<1, false, SlicedCodes<5>>(routines);
  if (is(Codes::sliced, 5, 32, true)) kUseSmallCodes<1, true, SlicedCodes<5>>(routines);
  if (is(Codes::sliced, 6, 16, false)) kUseSmallCodes<2, false, SlicedCodes<6>>(routines);
  if (is(Codes::sliced, 8, 32, false)) use_streamers<WideDot, WideDot, 1, false, SlicedCodes<8>>(routines);
  if (is(Codes::scalar_table, 4, 32, false)) {
    if (is_narrow(format) && format.max_level < gemm::kFullLevel)
      return kUseSmallCodes<1, false, ScalarTableCodes>(routines);
    use_streamers<WideDot, WideDot, 1, false, ScalarTableCodes>(routines);
  }
}

Routines routines_for(const Format& format) {
  const bool small = Crossed<BatchDot> ? format.max_level < gemm::kFullLevel : is_narrow(format);
  // NOLINTNEXTLINE(misc-redundant-expression): on some tiers the two are one type.
  Routines routines = small ? routines_of_dot<BatchDot>(format) : routines_of_dot<WideDot>(format);
  add_streamers(format, routines);
  return routines;
}

Routines split_routines_for(const Format& format) {
  Routines routines = routines_for(format);
  routines.residual = residual;
  return routines;
}

}  // namespace

extern constinit const gemm::Skeleton kIntegerGemm{routines_for};
extern constinit const gemm::Skeleton kSplitIntegerGemm{split_routines_for};

}  // namespace quire::cpu::QUIRE_TIER
