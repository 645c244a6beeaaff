#include "backend/cpu/gemm/panel_writer.h"

#include <algorithm>
#include <cstring>

namespace quire::cpu::gemm {
namespace {

using FourWords = uint32_t __attribute__((vector_size(16)));

void transpose_four(const std::byte* from, size_t row_bytes, uint32_t* to, size_t panel_rows) {
  FourWords rows[4];
  for (size_t row = 0; row < 4; ++row) std::memcpy(&rows[row], from + row * row_bytes, sizeof(FourWords));
  const FourWords pairs[] = {
      __builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5), __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5),
      __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7), __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7)};
  const FourWords columns[] = {
      __builtin_shufflevector(pairs[0], pairs[1], 0, 1, 4, 5), __builtin_shufflevector(pairs[0], pairs[1], 2, 3, 6, 7),
      __builtin_shufflevector(pairs[2], pairs[3], 0, 1, 4, 5), __builtin_shufflevector(pairs[2], pairs[3], 2, 3, 6, 7)};
  for (size_t word = 0; word < 4; ++word) std::memcpy(to + word * panel_rows, &columns[word], sizeof(FourWords));
}

// One bit plane of a span: `Width` bits of each code, from bit `First`.
template <int First, int Width>
void slice_plane(const uint32_t* quads, uint32_t* words) {
  constexpr uint32_t kMask = 0x01010101U * ((1U << Width) - 1);
  for (int word = 0; word < Width; ++word) {
    uint32_t bits = 0;
    for (int part = 0; part < kSpanQuads / Width; ++part) {
      bits |= (quads[word + Width * part] >> First & kMask) << (Width * part);
    }
    words[word] = bits;
  }
}

template <int Bits>
void slice_row(const uint8_t* codes, int columns, uint32_t* words) {
  constexpr int kLow = kLowBits<Bits>;
  const auto slice_span = [&](size_t count) {
    uint32_t quads[kSpanQuads] = {};
    std::memcpy(quads, codes, count);
    if constexpr (Bits == 6) {
      for (int word = 0; word < Bits; ++word) {
        words[word] = quads[word] | (quads[6 + word / 3] >> (2 * (word % 3)) & 0x03030303) << 6;
      }
    } else {
      slice_plane<0, kLow>(quads, words);
      if constexpr (Bits > kLow) slice_plane<kLow, Bits - kLow>(quads, words + kLow);
    }
  };
  for (; columns >= kSpan; columns -= kSpan, codes += kSpan, words += Bits) slice_span(kSpan);
  if (columns > 0) slice_span(columns);
}

}  // namespace

void PanelWriter::write(const Strip& strip, int panel) {
  const Format& format = packed_.format;
  panel_ = panel;
  rows_ = strip.rows;
  write_codes(strip);

  if (format.has_panel_scales) {
    std::memcpy(packed_.scales.words + panel_ * packed_.scales.panel_words, strip.scales.data(),
                strip.scales.size() / rows_ * sizeof(float));
  } else if (format.has_scales) {
    write_floats(packed_.scales, strip.scales, format.scale_type);
  }
  if (format.has_minimum) write_floats(packed_.minimums, strip.minimums, format.scale_type);
  if (format.has_row_scale) write_rows(packed_.row_scales, strip.row_scales.data(), sizeof(float));
  if (format.has_zero_points) {
    write_fields(packed_.zero_points, strip.zero_points.size(), format.code_bits + 1,
                 [&strip](size_t at) { return strip.zero_points[at]; });
  }
  if (const int bits = format.subscale_bits; bits != 0 && format.has_minimum) {
    write_fields(packed_.subscales, strip.subscales.size(), 2 * bits,
                 [&strip, bits](size_t at) { return strip.subscales[at] | strip.subminimums[at] << bits; });
  } else if (bits != 0) {
    write_fields(packed_.subscales, strip.subscales.size(), bits, [&strip](size_t at) { return strip.subscales[at]; });
  }
}

void PanelWriter::write_codes(const Strip& strip) {
  const Format& format = packed_.format;
  if (format.codes == Codes::elements) {
    write_rows(packed_.codes, strip.elements.data(), strip.elements.size() / rows_);
  } else if (format.codes == Codes::vector_table) {
    write_fields(packed_.codes, strip.vector_codes.size(), format.code_bits,
                 [&strip](size_t at) { return strip.vector_codes[at]; });
    if (format.sign_bits != 0) {
      write_fields(packed_.signs, strip.signs.size(), format.sign_bits,
                   [&](size_t at) { return strip.signs[at] & ((1U << format.sign_bits) - 1); });
    }
    if (format.shift_group != 0) {
      write_fields(packed_.shifts, strip.shifts.size(), 1, [&strip](size_t at) { return strip.shifts[at]; });
    }
  } else if (format.code_bits == 8) {
    write_rows(packed_.codes, strip.codes.data(), format.columns);
  } else {
    constexpr decltype(&slice_row<2>) kSlicers[] = {slice_row<2>, slice_row<3>, slice_row<4>, slice_row<5>,
                                                    slice_row<6>};
    const size_t row_words = packed_.codes.panel_words / panel_rows_;
    words_.resize(std::max(words_.size(), rows_ * row_words));
    for (size_t row = 0; row < rows_; ++row) {
      kSlicers[format.code_bits - 2](&strip.codes[row * format.columns], format.columns, &words_[row * row_words]);
    }
    write_rows(packed_.codes, words_.data(), row_words * sizeof(uint32_t));
  }
}

void PanelWriter::write_floats(const Plane& plane, const std::vector<float>& values, DType type) {
  words_.resize(std::max(words_.size(), values.size()));
  narrow(type, values.data(), values.size(), reinterpret_cast<std::byte*>(words_.data()));
  write_rows(plane, words_.data(), values.size() / rows_ * size_of(type));
}

template <typename Field>
void PanelWriter::write_fields(const Plane& plane, size_t count, int bits, const Field& field) {
  const size_t row_fields = count / rows_;
  for (size_t row = 0; row < rows_; ++row) {
    uint32_t* word = plane.words + panel_ * plane.panel_words + row;
    uint64_t pending = 0;
    int filled = 0;
    for (size_t at = row * row_fields; at < (row + 1) * row_fields; ++at) {
      pending |= static_cast<uint64_t>(field(at)) << filled;
      filled += bits;
      if (filled < 32) continue;
      *word = static_cast<uint32_t>(pending);
      word += panel_rows_;
      pending >>= 32;
      filled -= 32;
    }
    if (filled > 0) *word = static_cast<uint32_t>(pending);
  }
}

void PanelWriter::write_rows(const Plane& plane, const void* rows, size_t row_bytes) const {
  constexpr size_t kLine = 64;  // Rows often share a cache set, so each of their lines is used up at once.
  const auto* from = static_cast<const std::byte*>(rows);
  uint32_t* to = plane.words + panel_ * plane.panel_words;
  const size_t lanes = panel_rows_;
  const size_t whole_rows = rows_ / 4 * 4;
  const size_t whole_bytes = row_bytes / kLine * kLine;
  for (size_t line = 0; line < whole_bytes; line += kLine) {
    for (size_t row = 0; row < whole_rows; row += 4) {
      for (size_t at = line; at < line + kLine; at += sizeof(FourWords)) {
        transpose_four(from + row * row_bytes + at, row_bytes, to + at / 4 * lanes + row, lanes);
      }
    }
  }
  for (size_t row = 0; row < rows_; ++row) {
    size_t at = row < whole_rows ? whole_bytes : 0;
    for (; at + 4 <= row_bytes; at += 4) std::memcpy(to + at / 4 * lanes + row, from + row * row_bytes + at, 4);
    if (at < row_bytes) std::memcpy(to + at / 4 * lanes + row, from + row * row_bytes + at, row_bytes - at);
  }
}

}  // namespace quire::cpu::gemm
