#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "base/dtype.h"
#include "checkpoint/encodings/encoding.h"

// How a matrix lies in device memory. Rows are padded with zeros to whole tiles.
//
// A dense matrix is row-major. Any other is a run of tiles, and a tile is the codes of all its blocks followed by their
// scales. A block's codes are in the order of mma.m16n8k16's A operand (see code_position), and its scales are records
// of bit-packed fields. A tile's last block is cut short where the columns end.
namespace quire::cuda::gemm {

inline constexpr int kTileRows = 16;
inline constexpr int kStepColumns = 16;  // One tensor-core instruction's.
inline constexpr int kBlockSteps = 16;
inline constexpr int kBlockColumns = kBlockSteps * kStepColumns;
inline constexpr int kWarpBytes = 512;  // 16 bytes for each lane.
// Kernels fetch whole blocks and then ignore the steps past the last column, so this much follows a matrix.
inline constexpr size_t kOverreadBytes = 8192;

enum class Levels : uint8_t { dense, integer, table, vector, fp8 };

struct Format {
  Levels levels = Levels::dense;
  DType element = DType::f32;  // dense
  bool has_row_scale = false;
  int code_bits = 0;
  int code_bytes = 0;   // For one block.
  int scale_bytes = 0;  // Likewise; 0 where there are no records.

  // A record serves all of a tile's rows for 2^record_shift columns. It starts with the scales; a field at 0 is absent.
  int record_shift = 0;
  int record_bytes = 0;
  int block_shift = 0;  // 2^this blocks share a record, where scales change less often than blocks.
  DType scale_type = DType::f32;
  int scale_row_shift = 0;  // 2^this rows share a scale.
  int minimums_at = 0;
  int zeros_at = 0;
  int subscales_at = 0;
  int subminimums_at = 0;
  int group_shift = 8;  // A row's scaling is constant over 2^this columns.
  int subscale_bits = 0;
  int subscale_step = 1;
  int subscale_base = 0;
  float factor = 1;
  int zero = 0;

  // table: byte i is level i plus 128.
  uint64_t low_table = 0;
  uint64_t high_table = 0;

  // vector: a row-major stream with one field for each 8 columns (codes, then signs), and then the stream of shifts.
  int vector = 0;
  int sign_bits = 0;
  int field_bits = 0;
  int shifts_at = 0;
  int shift_group_shift = 0;

  bool operator==(const Format&) const = default;
};

struct PackedMatrix {
  Format format;
  const std::byte* data = nullptr;
  const float* row_scales = nullptr;
  const int8_t* codebook = nullptr;
  int tiles = 0;
  int columns = 0;
  int tile_bytes = 0;
  int scales_at = 0;  // In a tile.
};

constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

// Where a block's records start in a tile.
constexpr int scales_of(const Format& format, int scales_at, int block) {
  return scales_at + (block >> format.block_shift) * format.scale_bytes;
}

constexpr Format dense_format(DType element) {
  return {.element = element, .code_bytes = kTileRows * kBlockColumns * static_cast<int>(size_of(element))};
}

constexpr void lay_out_codebook(const Codebook& codebook, Format& format) {
  if (codebook.vector == 1) {
    format.levels = Levels::table;
    for (size_t code = 0; code < codebook.levels.size(); ++code) {
      (code < 8 ? format.low_table : format.high_table) |= static_cast<uint64_t>(codebook.levels[code] + 128)
                                                           << code % 8 * 8;
    }
    return;
  }
  constexpr int kFields = kTileRows * kBlockColumns / 8;
  format.levels = Levels::vector;
  format.vector = codebook.vector;
  format.sign_bits = codebook.sign_bits;
  format.field_bits = 8 / codebook.vector * format.code_bits + codebook.sign_bits;
  format.code_bytes = kFields * format.field_bits / 8;
  if (codebook.shift_group == 0) return;
  format.shifts_at = format.code_bytes;
  format.shift_group_shift = log2_of(codebook.shift_group);
  format.code_bytes += kFields / codebook.shift_group;
}

constexpr void lay_out_records(const Encoding& encoding, bool share_scales, Format& format) {
  const int columns = std::gcd(encoding.block, kBlockColumns);
  format.record_shift = log2_of(columns);
  format.group_shift = encoding.group != 0 ? log2_of(encoding.group) : format.record_shift;
  if (encoding.group == 0) format.block_shift = log2_of(encoding.block) - format.record_shift;
  format.scale_type = encoding.scale_type;
  format.scale_row_shift = share_scales ? 3 : 0;
  const int scales = (kTileRows >> format.scale_row_shift) * static_cast<int>(size_of(encoding.scale_type));
  const int subscales = encoding.group != 0 ? kTileRows * (columns / encoding.group) * encoding.subscale_bits / 8 : 0;
  int end = scales;
  const auto field = [&end](bool present, int bytes) { return present ? (end += bytes) - bytes : 0; };
  format.minimums_at = field(encoding.has_minimum, scales);
  format.zeros_at = field(encoding.has_zero_points, kTileRows * (encoding.code_bits + 1) / 8);
  format.subscales_at = field(subscales != 0, subscales);
  format.subminimums_at = field(subscales != 0 && encoding.has_minimum, subscales);
  format.record_bytes = divide_up(end, 4) * 4;
  format.scale_bytes = divide_up(kBlockColumns / columns * format.record_bytes, 16) * 16;
}

// With `share_scales`, each aligned run of 8 rows keeps one copy of its scales.
constexpr Format quantised_format(const Encoding& encoding, bool share_scales = false) {
  Format format{.levels = encoding.kind == EncodingKind::fp8 ? Levels::fp8 : Levels::integer,
                .has_row_scale = encoding.has_row_scale,
                .code_bits = encoding.code_bits,
                .code_bytes = encoding.code_bits * kWarpBytes,
                .subscale_bits = encoding.subscale_bits,
                .subscale_step = encoding.subscale_step,
                .subscale_base = encoding.subscale_base,
                .factor = encoding.factor,
                .zero = encoding.zero};
  if (encoding.codebook != nullptr) lay_out_codebook(*encoding.codebook, format);
  if (encoding.block != 0) lay_out_records(encoding, share_scales, format);
  return format;
}

}  // namespace quire::cuda::gemm
