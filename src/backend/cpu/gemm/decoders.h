#pragma once

#include <algorithm>
#include <type_traits>

#include "backend/cpu/gemm/lanes.h"

// The decoders that both skeletons share. A code decoder is made for one span of one panel, and gives its quads as
// unsigned bytes: quad(index, vector).
namespace quire::cpu::QUIRE_TIER {

using gemm::Codes;
using gemm::Format;
using gemm::kSpan;
using gemm::kSpanQuads;
using gemm::Packed;
using gemm::Routines;

// How far ahead of their use the planes are fetched, in bytes.
inline constexpr int kCodesAhead = 4096;
inline constexpr int kScalesAhead = 1024;

inline constexpr uint32_t kEachByte = 0x01010101;

template <int Bits>
class SlicedCodes {
 public:
  SlicedCodes(const Packed& weights, int panel, int span) : lines_(lines_of(weights.codes, panel) + span * Bits) {}

  void fetch_ahead() const { prefetch<kCodesAhead, Bits>(lines_); }

  [[gnu::always_inline]] Words quad(int index, int v) const {
    constexpr int kLow = gemm::kLowBits<Bits>;
    constexpr int kHigh = Bits - kLow;
    Words codes = lines_[index % kLow][v] >> (kLow * (index / kLow)) & kEachByte * ((1U << kLow) - 1);
    if constexpr (kHigh != 0) {
      const Words high = lines_[kLow + index % kHigh][v];
      const int shift = kHigh * (index / kHigh) - kLow;
      codes |= (shift < 0 ? high << -shift : high >> shift) & kEachByte * ((1U << Bits) - (1U << kLow));
    }
    return codes;
  }

 private:
  const Line* lines_;
};

template <>
[[gnu::always_inline]] inline Words SlicedCodes<6>::quad(int index, int v) const {
  if (index < 6) return lines_[index][v] & kEachByte * 0x3F;
  const Line* thirds = lines_ + 3 * (index - 6);
  return (thirds[0][v] >> 6 & kEachByte * 0x03) | (thirds[1][v] >> 4 & kEachByte * 0x0C) |
         (thirds[2][v] >> 2 & kEachByte * 0x30);
}

class ScalarTableCodes {
 public:
  ScalarTableCodes(const Packed& weights, int panel, int span)
      : indices_(weights, panel, span), format_(weights.format) {}

  void fetch_ahead() const { indices_.fetch_ahead(); }
  [[gnu::always_inline]] Words quad(int index, int v) const { return look_up(format_.table, indices_.quad(index, v)); }

 private:
  SlicedCodes<4> indices_;
  const Format& format_;
};

class VectorTableCodes {
 public:
  [[gnu::noinline]] VectorTableCodes(const Packed& weights, int panel, int span) {
    for (int octet = 0; octet < kSpanQuads / 2; ++octet) {
      const int index = span * (kSpanQuads / 2) + octet;
      Line* quads = &quads_[2 * octet];
      look_up_levels(weights, panel, index, quads);
      if (weights.format.sign_bits != 0) apply_signs(weights, panel, index, quads);
      add_centre(weights, panel, index, quads);
    }
  }

  Words quad(int index, int v) const { return quads_[index][v]; }

 private:
  // Each of these handles an octet: eight columns, or two quads.
  static void look_up_levels(const Packed& weights, int panel, int octet, Line* quads) {
    const Format& format = weights.format;
    Line codes;
    if (format.vector == 8) {
      read_field(lines_of(weights.codes, panel), octet, format.code_bits, codes);
      unroll<2 * kVectors>([&](int at) { quads[at % 2][at / 2] = gather(format.grid, codes[at / 2] * 2 + at % 2); });
    } else {
      read_field(lines_of(weights.codes, panel), octet, 2 * format.code_bits, codes);
      unroll<kVectors>([&](int v) {
        quads[0][v] = gather(format.grid, codes[v] & ((1U << format.code_bits) - 1));
        quads[1][v] = gather(format.grid, codes[v] >> format.code_bits);
      });
    }
  }

  static void apply_signs(const Packed& weights, int panel, int octet, Line* quads) {
    Line signs;
    read_field(lines_of(weights.signs, panel), octet, weights.format.sign_bits, signs);
    unroll<kVectors>([&](int v) {
      if (weights.format.sign_bits == 7) {
        Words parity = signs[v] ^ signs[v] << 4;
        parity ^= parity << 2;
        signs[v] |= (parity ^ parity << 1) & 0x80;
      }
      const Words doubled = signs[v] | signs[v] << 8;
      unroll<2>([&](int half) {
        const Words bits = (doubled | doubled << 16) & 0x08040201U << (4 * half);
        const auto negated = reinterpret_cast<Bytes>(reinterpret_cast<Bytes>(bits) != 0);
        quads[half][v] = reinterpret_cast<Words>((reinterpret_cast<Bytes>(quads[half][v]) ^ negated) - negated);
      });
    });
  }

  static void add_centre(const Packed& weights, int panel, int octet, Line* quads) {
    const Format& format = weights.format;
    Line shifts = {};
    if (format.shift_group != 0) read_field(lines_of(weights.shifts, panel), octet * 8 / format.shift_group, 1, shifts);
    const Words raised = splat_word(kEachByte * (format.centre + (format.shift_group != 0 ? 1 : 0)));
    unroll<kVectors>([&](int v) {
      const auto addend = reinterpret_cast<Bytes>(raised - (-shifts[v] & 2 * kEachByte));
      unroll<2>([&](int half) {
        quads[half][v] = reinterpret_cast<Words>(reinterpret_cast<Bytes>(quads[half][v]) + addend);
      });
    });
  }

  Line quads_[kSpanQuads];
};

// Returns choose(std::type_identity<Decoder>()) for the decoder of a quantised format's codes.
template <typename Choose>
auto with_decoder(const Format& format, const Choose& choose) {
  if (format.codes == Codes::scalar_table) return choose(std::type_identity<ScalarTableCodes>());
  if (format.codes == Codes::vector_table) return choose(std::type_identity<VectorTableCodes>());
  switch (format.code_bits) {
    case 2:
      return choose(std::type_identity<SlicedCodes<2>>());
    case 3:
      return choose(std::type_identity<SlicedCodes<3>>());
    case 4:
      return choose(std::type_identity<SlicedCodes<4>>());
    case 5:
      return choose(std::type_identity<SlicedCodes<5>>());
    case 6:
      return choose(std::type_identity<SlicedCodes<6>>());
    default:
      return choose(std::type_identity<SlicedCodes<8>>());
  }
}

// A group's weights are multiplier * (code - zero) - minimum.
struct GroupScales {
  Floats multiplier[kVectors];
  Floats minimum[kVectors];
  Floats zero[kVectors];
};

[[gnu::always_inline]] inline void read_floats(const Line* lines, unsigned index, DType type,
                                               Floats (&values)[kVectors]) {
  Line field;
  if (type == DType::f16 || type == DType::bf16) {
    prefetch<kScalesAhead>(lines + index / 2);
    read_field(lines, index, 16, field);
    unroll<kVectors>([&](int v) {
      values[v] = type == DType::f16 ? widen_halves(field[v]).low : reinterpret_cast<Floats>(field[v] << 16);
    });
  } else if (type == DType::f32) {
    prefetch<kScalesAhead>(lines + index);
    unroll<kVectors>([&](int v) { values[v] = reinterpret_cast<Floats>(lines[index][v]); });
  } else {
    prefetch<kScalesAhead>(lines + index / 4);
    read_field(lines, index, 8, field);
    unroll<kVectors>([&](int v) {
      values[v] = type == DType::f8_e4m3
                      ? widen_e4m3(field[v] << 8).low * kE4m3Scale
                      : reinterpret_cast<Floats>(field[v] == 0 ? splat_word(1U << 22) : field[v] << 23);
    });
  }
}

// A block's scales, before any subscale.
[[gnu::always_inline]] inline GroupScales read_block(const Packed& weights, int panel, int block) {
  const Format& format = weights.format;
  GroupScales scales;
  unroll<kVectors>([&](int v) {
    scales.multiplier[v] = splat(1.0F);
    scales.minimum[v] = Floats{};
    scales.zero[v] = splat(static_cast<float>(format.zero));
  });
  if (format.has_panel_scales) {
    const uint32_t bits = weights.scales.words[panel * weights.scales.panel_words + block];
    unroll<kVectors>([&](int v) { scales.multiplier[v] = reinterpret_cast<Floats>(splat_word(bits)); });
  } else if (format.has_scales) {
    read_floats(lines_of(weights.scales, panel), block, format.scale_type, scales.multiplier);
  }
  if (format.has_row_scale) {
    const Line& row_scales = *lines_of(weights.row_scales, panel);
    unroll<kVectors>([&](int v) { scales.multiplier[v] *= reinterpret_cast<Floats>(row_scales[v]); });
  }
  unroll<kVectors>([&](int v) { scales.multiplier[v] *= format.factor; });
  if (format.has_minimum) read_floats(lines_of(weights.minimums, panel), block, format.scale_type, scales.minimum);
  if (format.has_zero_points) {
    Line field;
    read_field(lines_of(weights.zero_points, panel), block, format.code_bits + 1, field);
    unroll<kVectors>([&](int v) { scales.zero[v] = to_floats(field[v]); });
  }
  return scales;
}

// `format` is a Format or a Scaling.
[[gnu::always_inline]] inline void apply_subscales(const auto& format, const Line* lines, int group,
                                                   GroupScales& scales) {
  const unsigned bits = format.has_minimum ? 2 * format.subscale_bits : format.subscale_bits;
  Line field;
  read_field(lines, group, bits, field);
  if (format.has_minimum) {
    unroll<kVectors>([&](int v) {
      scales.minimum[v] *= to_floats(field[v] >> format.subscale_bits);
      field[v] &= (1U << format.subscale_bits) - 1;
    });
  }
  unroll<kVectors>([&](int v) {
    const Words stepped = field[v] * format.subscale_step;
    scales.multiplier[v] *= to_floats(reinterpret_cast<Ints>(stepped) + format.subscale_base);
  });
}

// Calls use(index from 0, scales) for each group of these spans.
template <typename Use>
[[gnu::always_inline]] inline void for_each_group(const Packed& weights, int panel, int first_span, int spans,
                                                  const Use& use) {
  const Format& format = weights.format;
  const int span_groups = format.group == kSpan ? 1 : 2;
  const int first = first_span * span_groups;
  const int end = first + spans * span_groups;
  for (int group = first, block = first / format.block_groups; group < end; ++block) {
    const GroupScales block_scales = read_block(weights, panel, block);
    for (const int block_end = std::min(end, (block + 1) * format.block_groups); group < block_end; ++group) {
      GroupScales scales = block_scales;
      if (format.subscale_bits != 0) {
        const Line* lines = lines_of(weights.subscales, panel);
        prefetch<kScalesAhead>(lines + group * format.subscale_bits * (format.has_minimum ? 2 : 1) / 32);
        apply_subscales(format, lines, group, scales);
      }
      use(group - first, scales);
    }
  }
}

// The same for gemm::kCommonScalings[Index], where every shift is a constant. The spans are whole blocks.
template <int Index, typename Use>
[[gnu::always_inline]] inline void for_each_common_group(const Packed& weights, int panel, int first_span, int spans,
                                                         const Use& use) {
  static constexpr gemm::Scaling kScaling = gemm::kCommonScalings[Index];
  constexpr int kBlockSpans = kScaling.group * kScaling.block_groups / kSpan;
  constexpr int kFieldBits = kScaling.subscale_bits * (kScaling.has_minimum ? 2 : 1);
  constexpr int kBlockLines = kFieldBits * kScaling.block_groups / 32;
  const Line* scale_lines = lines_of(weights.scales, panel);
  const Floats zero = splat(static_cast<float>(weights.format.zero));
  for (int index = 0; index < spans / kBlockSpans; ++index) {
    const int block = first_span / kBlockSpans + index;
    GroupScales shared{};
    unroll<kVectors>([&](int v) { shared.zero[v] = zero; });
    read_floats(scale_lines, block, DType::f16, shared.multiplier);
    if constexpr (kScaling.has_minimum)
      read_floats(lines_of(weights.minimums, panel), block, DType::f16, shared.minimum);
    if constexpr (kFieldBits == 0) {
      use(index, shared);
    } else {
      const Line* lines = lines_of(weights.subscales, panel) + block * kBlockLines;
      prefetch<kScalesAhead, kBlockLines>(lines);
      unroll<kScaling.block_groups>([&](int group) {
        GroupScales scales = shared;
        apply_subscales(kScaling, lines, group, scales);
        use(index * kScaling.block_groups + group, scales);
      });
    }
  }
}

}  // namespace quire::cpu::QUIRE_TIER
