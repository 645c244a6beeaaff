#pragma once

#include "backend/cuda/gemm/formats/format.h"
#include "runtime/portable_math.h"

// Reads the fields of a packed matrix, on the device or on the host. Rows and columns count from a block's corner.
namespace quire::cuda::gemm {

struct Block {
  const std::byte* codes = nullptr;
  const std::byte* scales = nullptr;
  const float* row_scales = nullptr;
  const int8_t* codebook = nullptr;
};

// Each of a warp's lanes holds 64 pairs of neighbouring codes. They form a stream of bits through the low halves of its
// words, and another through the high halves; word w is the (w % 4)-th of the lane's 16 bytes in the (w / 4)-th 512.
struct CodePosition {
  int lane;
  int pair;
};

QUIRE_PORTABLE CodePosition code_position(int row, int column) {
  return {row % 8 * 4 + column % 8 / 2, column / 8 * 2 + row / 8};
}

QUIRE_PORTABLE int word_offset(int lane, int word) { return word / 4 * kWarpBytes + lane * 16 + word % 4 * 4; }

template <typename T>
QUIRE_PORTABLE T read_at(const std::byte* base, int index) {
#ifdef __CUDA_ARCH__
  return reinterpret_cast<const T*>(base)[index];
#else
  T value;
  memcpy(&value, base + index * sizeof value, sizeof value);
  return value;
#endif
}

// `base` is on 4 bytes, and the 4 bytes after the field are readable.
QUIRE_PORTABLE uint32_t read_bits(const std::byte* base, int first_bit, int bits) {
  const uint64_t window =
      read_at<uint32_t>(base, first_bit >> 5) | uint64_t{read_at<uint32_t>(base, (first_bit >> 5) + 1)} << 32;
  return static_cast<uint32_t>(window >> (first_bit & 31)) & ((1U << bits) - 1);
}

// Element `index` of the array of `bits`-bit integers that starts at byte `at` of a record.
QUIRE_PORTABLE int read_field(const std::byte* record, int at, int index, int bits) {
  if (bits == 8) return read_at<uint8_t>(record, at + index);
  return static_cast<int>(read_bits(record, at * 8 + index * bits, bits));
}

QUIRE_PORTABLE float widen_f16(uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return f16_to_float(bits);
#endif
}

QUIRE_PORTABLE float widen_e4m3(uint32_t bits) {
  return widen_f16(static_cast<uint16_t>((bits & 0x80) << 8 | (bits & 0x7F) << 7)) * 256.0F;
}

QUIRE_PORTABLE float read_float(DType type, const std::byte* base, int index) {
  if (type == DType::f16) return widen_f16(read_at<uint16_t>(base, index));
  if (type == DType::bf16) return float_from_bits(uint32_t{read_at<uint16_t>(base, index)} << 16);
  if (type == DType::f32) return read_at<float>(base, index);
  const uint32_t bits = read_at<uint8_t>(base, index);
  return type == DType::f8_e4m3 ? widen_e4m3(bits) : float_from_bits(bits == 0 ? 1U << 22 : bits << 23);
}

// weight = multiplier * (level - zero) - minimum
struct Scaling {
  float multiplier;
  float minimum;
  int zero;
};

// Before any subscale.
QUIRE_PORTABLE Scaling record_scaling(const Format& format, const Block& block, int row, const std::byte* record) {
  Scaling scaling{format.factor, 0.0F, format.zero};
  if (format.has_row_scale) scaling.multiplier *= block.row_scales[row];
  if (format.scale_bytes == 0) return scaling;
  const int owner = row >> format.scale_row_shift;
  scaling.multiplier *= read_float(format.scale_type, record, owner);
  if (format.minimums_at != 0) scaling.minimum = read_float(format.scale_type, record + format.minimums_at, owner);
  if (format.zeros_at != 0) scaling.zero = read_field(record, format.zeros_at, row, format.code_bits + 1);
  return scaling;
}

QUIRE_PORTABLE Scaling with_subscales(const Format& format, Scaling scaling, int subscale, int subminimum) {
  scaling.multiplier *= static_cast<float>(subscale * format.subscale_step + format.subscale_base);
  if (format.subminimums_at != 0) scaling.minimum *= static_cast<float>(subminimum);
  return scaling;
}

QUIRE_PORTABLE Scaling scaling_at(const Format& format, const Block& block, int row, int column) {
  const std::byte* record = block.scales + (column >> format.record_shift) * format.record_bytes;
  const Scaling scaling = record_scaling(format, block, row, record);
  if (format.subscales_at == 0) return scaling;
  const int group = ((row << format.record_shift) + (column & ((1 << format.record_shift) - 1))) >> format.group_shift;
  return with_subscales(
      format, scaling, read_field(record, format.subscales_at, group, format.subscale_bits),
      format.subminimums_at != 0 ? read_field(record, format.subminimums_at, group, format.subscale_bits) : 0);
}

QUIRE_PORTABLE int vector_level(const Format& format, const Block& block, int row, int column) {
  const int at = row * kBlockColumns + column;
  const uint32_t field = read_bits(block.codes, (at >> 3) * format.field_bits, format.field_bits);
  const int first_bit = (column & 7) >= format.vector ? format.code_bits : 0;
  const auto code = static_cast<int>(field >> first_bit & ((1U << format.code_bits) - 1));
  const int8_t level = block.codebook[code * format.vector + (column & (format.vector - 1))];
  if (format.shifts_at != 0) {
    const int shift = at >> format.shift_group_shift;
    return level + ((read_at<uint8_t>(block.codes, format.shifts_at + (shift >> 3)) >> (shift & 7) & 1) != 0 ? -1 : 1);
  }
  uint32_t signs = field >> (format.field_bits - format.sign_bits);
  if (format.sign_bits == 7) signs |= (0x6996U >> ((signs ^ signs >> 4) & 15) & 1) << 7;  // Its parity.
  return (signs >> (column & 7) & 1) != 0 ? -level : level;
}

QUIRE_PORTABLE uint32_t code_at(const Format& format, const Block& block, int row, int column) {
  const CodePosition position = code_position(row, column);
  const int first_bit = position.pair * format.code_bits;
  const std::byte* halves = block.codes + column % 2 * 2;
  uint32_t window = read_at<uint16_t>(halves + word_offset(position.lane, first_bit / 16), 0);
  if (first_bit % 16 + format.code_bits > 16) {
    window |= uint32_t{read_at<uint16_t>(halves + word_offset(position.lane, first_bit / 16 + 1), 0)} << 16;
  }
  return window >> first_bit % 16 & ((1U << format.code_bits) - 1);
}

// The level less `zero`.
QUIRE_PORTABLE float level_at(const Format& format, const Block& block, int row, int column, int zero) {
  if (format.levels == Levels::vector) return static_cast<float>(vector_level(format, block, row, column));
  const uint32_t code = code_at(format, block, row, column);
  if (format.levels == Levels::integer) return static_cast<float>(static_cast<int>(code) - zero);
  if (format.levels == Levels::fp8) return widen_e4m3(code);
  const uint64_t table = code < 8 ? format.low_table : format.high_table;
  return static_cast<float>(static_cast<int>(table >> code % 8 * 8 & 0xFF) - 128);
}

QUIRE_PORTABLE Block block_of(const PackedMatrix& matrix, int tile, int block) {
  const std::byte* start = matrix.data + int64_t{tile} * matrix.tile_bytes;
  return {start + block * matrix.format.code_bytes, start + scales_of(matrix.format, matrix.scales_at, block),
          matrix.format.has_row_scale ? matrix.row_scales + tile * kTileRows : nullptr, matrix.codebook};
}

// The exact weights of a matrix's row from `column`, a multiple of kStepColumns, to the next such.
QUIRE_PORTABLE void decode_step(const PackedMatrix& matrix, int row, int column, float* weights) {
  const Format& format = matrix.format;
  if (format.levels == Levels::dense) {
    const std::byte* elements = matrix.data + int64_t{row} * (matrix.tile_bytes / kTileRows);
    const float scale = format.has_row_scale ? matrix.row_scales[row] : 1.0F;
    for (int i = 0; i < kStepColumns; ++i) weights[i] = scale * read_float(format.element, elements, column + i);
    return;
  }
  const Block block = block_of(matrix, row / kTileRows, column / kBlockColumns);
  row %= kTileRows;
  column %= kBlockColumns;
  const Scaling scaling = scaling_at(format, block, row, column);
  for (int i = 0; i < kStepColumns; ++i) {
    weights[i] = scaling.multiplier * level_at(format, block, row, column + i, scaling.zero) - scaling.minimum;
  }
}

}  // namespace quire::cuda::gemm
