#include "backend/cpu/gemm/format.h"

#include <algorithm>
#include <cstdlib>

#include "base/checked.h"

namespace quire::cpu::gemm {
namespace {

constexpr int kHalfSpan = kSpan / 2;

// The columns that share a multiplier, or 0 for a whole row.
int run_of(const Encoding& encoding, int64_t columns) {
  if (encoding.group != 0) return encoding.group;
  return encoding.block == columns ? 0 : encoding.block;
}

// Codes of up to six bits leave activations at least three quarters of their range; see crossed_dot.h.
int max_level_beside(int greatest_code) { return greatest_code < 64 ? (255 - greatest_code) / 2 : kFullLevel; }

void describe_integers(const Encoding& encoding, Format& format) {
  const int middle = 1 << (encoding.code_bits - 1);
  format.codes = Codes::sliced;
  format.zero = encoding.zero;
  format.has_offset = encoding.has_minimum || encoding.has_zero_points || encoding.zero != middle;
  // Small codes fit 16-bit partial sums as they are, which saves correcting for a centre.
  format.centre = format.has_offset && encoding.code_bits <= 4 ? 0 : middle;
  format.magnitude = std::max(format.centre, 2 * middle - 1 - format.centre);
  format.max_level = max_level_beside(2 * middle - 1);
}

void describe_table(const Codebook& codebook, Format& format) {
  for (const int8_t level : codebook.levels) format.magnitude = std::max(format.magnitude, std::abs(level));
  if (codebook.shift_group != 0) ++format.magnitude;
  format.zero = format.centre = format.magnitude;
  format.max_level = max_level_beside(2 * format.magnitude);
  format.has_offset = format.has_minimum;
  format.codes = codebook.vector == 1 ? Codes::scalar_table : Codes::vector_table;
  format.grid = codebook.levels.data();
  format.vector = codebook.vector;
  format.sign_bits = codebook.sign_bits;
  format.shift_group = codebook.shift_group;
  if (codebook.vector != 1) return;
  std::transform(codebook.levels.begin(), codebook.levels.end(), format.table,
                 [&format](int8_t level) { return static_cast<uint8_t>(level + format.centre); });
}

int find_common_scaling(const Format& format) {
  if (!format.has_scales || format.scale_type != DType::f16 || format.has_zero_points || format.has_row_scale ||
      format.factor != 1) {
    return std::size(kCommonScalings);
  }
  const Scaling scaling{format.group,         format.block_groups,  format.has_minimum,
                        format.subscale_bits, format.subscale_step, format.subscale_base};
  return static_cast<int>(std::ranges::find(kCommonScalings, scaling) - kCommonScalings);
}

}  // namespace

bool is_supported(const Encoding& encoding, int64_t columns) {
  if (run_of(encoding, columns) % kHalfSpan != 0 || encoding.group > kSpan) return false;
  const int bits = encoding.code_bits;
  switch (encoding.kind) {
    case EncodingKind::dense:
      return encoding.element == DType::f32 || encoding.element == DType::f16 || encoding.element == DType::bf16;
    case EncodingKind::fp8:
      return encoding.element == DType::f8_e4m3 && !encoding.has_minimum;
    case EncodingKind::grouped:
      return (bits >= 2 && bits <= 6) || bits == 8;
    case EncodingKind::table:
      if (encoding.codebook->vector != 1) return columns % kSpan == 0;
      return bits == 4 && encoding.codebook->sign_bits == 0 && encoding.codebook->shift_group == 0;
  }
  return false;
}

Format format_of(const Encoding& encoding, int columns, int panel_rows) {
  const int spans = ceil_div(columns, kSpan);
  const int group = run_of(encoding, columns) % kSpan == 0 ? kSpan : kHalfSpan;
  const bool one_block = encoding.block == 0 || encoding.block == columns;
  Format format{
      .codes = Codes::elements,
      .element = encoding.element,
      .code_bits = encoding.code_bits,
      .columns = columns,
      .spans = spans,
      .group = group,
      .block_groups = (one_block ? spans * kSpan : encoding.block) / group,
      .has_scales = encoding.block != 0,
      .has_panel_scales =
          encoding.block != 0 && encoding.scale_rows % panel_rows == 0 && encoding.scale_type == DType::f32,
      .scale_type = encoding.scale_type,
      .has_minimum = encoding.has_minimum,
      .has_row_scale = encoding.has_row_scale,
      .has_zero_points = encoding.has_zero_points,
      .factor = encoding.factor,
      .subscale_bits = encoding.group != 0 ? encoding.subscale_bits : 0,
      .subscale_step = encoding.subscale_step,
      .subscale_base = encoding.subscale_base,
  };
  format.common_scaling = find_common_scaling(format);
  if (encoding.kind == EncodingKind::grouped) {
    describe_integers(encoding, format);
  } else if (encoding.kind == EncodingKind::table) {
    describe_table(*encoding.codebook, format);
  } else {
    format.code_bits = 8 * static_cast<int>(size_of(encoding.element));
  }
  return format;
}

}  // namespace quire::cpu::gemm
