// The arithmetic of bf16_pairs.h by VDPBF16PS. A tile is its packed words, and a bundle is [span][token][pair].

#include <utility>

#include "backend/cpu/gemm/bf16_pairs.h"
#include "backend/cpu/gemm/decoders.h"

namespace quire::cpu::QUIRE_TIER {
namespace {

constexpr int kSpanPairs = kSpan / 2;
constexpr int kBundleTokens = 12;
constexpr int kChunkSpans = 8;

using Column = Floats[kVectors];
using SpanInput = uint32_t[kSpanPairs];

void prepare(const Format& /*format*/, const float* values, int spans, int slot, int tokens, std::byte* bundle) {
  using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
  auto* input = reinterpret_cast<SpanInput*>(bundle) + slot;
  for (int span = 0; span < spans; ++span, input += tokens) {
    for (int pair = 0; pair < kSpanPairs; pair += kLanes / 2, values += kLanes) {
      const Halves halves = __builtin_convertvector(round_inputs(load(values)) >> 16, Halves);
      std::memcpy(*input + pair, &halves, sizeof halves);
    }
  }
}

void stage(const Packed& weights, int panel, int first_span, int spans, std::byte* tile) {
  const Line* from = lines_of(weights.codes, panel) + first_span * kSpanPairs;
  auto* to = reinterpret_cast<Line*>(tile);
  for (int pair = 0; pair < spans * kSpanPairs; ++pair) unroll<kVectors>([&](int v) { to[pair][v] = from[pair][v]; });
}

// Adds the products of `Panels` whose lines lie `stride` apart.
template <int Tokens, int Panels, bool Prefetch>
[[gnu::always_inline]] inline void add_products(const Line* lines, size_t stride, const std::byte* bundle, int spans,
                                                Column* sums) {
  const auto* inputs = reinterpret_cast<const SpanInput*>(bundle);
  Floats totals[Panels * Tokens][kVectors];
  unroll<Panels * Tokens>([&](int at) { unroll<kVectors>([&](int v) { totals[at][v] = sums[at][v]; }); });
  for (int span = 0; span < spans; ++span, inputs += Tokens) {
#pragma GCC unroll 2
    for (int pair = 0; pair < kSpanPairs; ++pair, ++lines) {
      unroll<Panels>([&](int panel) {
        const Line* line = lines + panel * stride;
        if constexpr (Prefetch) prefetch<kCodesAhead>(line);
        unroll<Tokens>([&](int token) {
          const auto input = reinterpret_cast<__m512bh>(splat_word(inputs[token][pair]));
          unroll<kVectors>([&](int v) {
            Floats& total = totals[panel * Tokens + token][v];
            total = _mm512_dpbf16_ps(total, reinterpret_cast<__m512bh>((*line)[v]), input);
          });
        });
      });
    }
  }
  unroll<Panels * Tokens>([&](int at) { unroll<kVectors>([&](int v) { sums[at][v] = totals[at][v]; }); });
}

template <int Tokens>
[[gnu::flatten]] void multiply(const std::byte* tile, const std::byte* bundle, int spans, float* sums) {
  add_products<Tokens, 1, false>(reinterpret_cast<const Line*>(tile), 0, bundle, spans,
                                 reinterpret_cast<Column*>(sums));
}

template <int Tokens>
[[gnu::flatten]] void stream(const Packed& weights, int first_panel, const std::byte* bundle, int /*tokens*/,
                             float* sums) {
  constexpr int kPanels = 1;
#pragma GCC unroll 1
  for (int panel = 0; panel < gemm::kPanelPair; panel += kPanels) {
    add_products<Tokens, kPanels, true>(lines_of(weights.codes, first_panel + panel),
                                        weights.codes.panel_words / kPanelRows, bundle, weights.format.spans,
                                        reinterpret_cast<Column*>(sums) + panel * Tokens);
  }
}

Routines routines_for(const Format& /*format*/) {
  Routines routines{kBundleTokens, kChunkSpans, sizeof(SpanInput), prepare, stage};
  [&]<int... Index>(std::integer_sequence<int, Index...>) {
    ((routines.multiply[Index] = multiply<Index + 1>, routines.streamers[Index] = {prepare, stream<Index + 1>}), ...);
  }(std::make_integer_sequence<int, kBundleTokens>());
  routines.sum_factor = 1 / kInputGain;
  return routines;
}

}  // namespace

extern constinit const gemm::Skeleton kBf16Gemm{routines_for};

}  // namespace quire::cpu::QUIRE_TIER
