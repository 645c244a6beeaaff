#include "backend/cuda/gemm/formats/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cuda/gemm/formats/fields.h"
#include "base/checked.h"

namespace quire::cuda::gemm {
namespace {

constexpr int kHalfTile = kTileRows / 2;

void write_bits(std::byte* base, int first_bit, uint32_t value) {
  std::byte* to = base + first_bit / 8;
  for (uint64_t bits = uint64_t{value} << first_bit % 8; bits != 0; bits >>= 8) *to++ |= static_cast<std::byte>(bits);
}

// One row of a strip, and its place in a zeroed tile.
struct Row {
  const Encoding& encoding;
  const Strip& strip;
  int index;
  const PackedMatrix& layout;
  std::byte* tile;
  int tile_row;

  template <typename T>
  const T* plane(const std::vector<T>& values) const {
    return values.data() + values.size() / static_cast<size_t>(strip.rows) * static_cast<size_t>(index);
  }
  std::span<const std::byte> elements() const {
    const size_t bytes = static_cast<size_t>(layout.columns) * size_of(encoding.element);
    return strip.elements.subspan(static_cast<size_t>(index) * bytes, bytes);
  }
  std::byte* record(int column) const {
    const Format& format = layout.format;
    return tile + scales_of(format, layout.scales_at, column / kBlockColumns) +
           (column % kBlockColumns >> format.record_shift) * format.record_bytes;
  }
};

void pack_dense(const Row& row) {
  const int row_bytes = row.layout.tile_bytes / kTileRows;
  std::byte* to = row.tile + row.tile_row * row_bytes;
  const std::span<const std::byte> from = row.elements();
  if (row.encoding.element == row.layout.format.element) {
    std::memcpy(to, from.data(), from.size());
    return;
  }
  std::vector<float> wide(static_cast<size_t>(row.layout.columns));
  widen(row.encoding.element, from.data(), wide.size(), wide.data());
  narrow(row.layout.format.element, wide.data(), wide.size(), to);
}

void pack_floats(const Row& row, const std::vector<float>& values, int field_at) {
  const Format& format = row.layout.format;
  const size_t size = size_of(format.scale_type);
  const auto count = static_cast<size_t>(row.layout.columns / row.encoding.block);
  std::vector<std::byte> stored(count * size);
  narrow(format.scale_type, row.plane(values), count, stored.data());
  const size_t at = static_cast<size_t>(field_at) + static_cast<size_t>(row.tile_row >> format.scale_row_shift) * size;
  for (int column = 0; column < row.layout.columns; column += 1 << format.record_shift) {
    std::memcpy(row.record(column) + at, &stored[static_cast<size_t>(column / row.encoding.block) * size], size);
  }
}

void pack_subscales(const Row& row, const std::vector<uint8_t>& values, int field_at) {
  const Format& format = row.layout.format;
  const int groups = 1 << (format.record_shift - format.group_shift);
  const uint8_t* from = row.plane(values);
  for (int column = 0; column < row.layout.columns; column += 1 << format.record_shift) {
    std::byte* field = row.record(column) + field_at;
    for (int i = 0; i < groups; ++i) write_bits(field, (row.tile_row * groups + i) * format.subscale_bits, *from++);
  }
}

void pack_records(const Row& row) {
  const Format& format = row.layout.format;
  pack_floats(row, row.strip.scales, 0);
  if (format.minimums_at != 0) pack_floats(row, row.strip.minimums, format.minimums_at);
  if (format.subscales_at != 0) pack_subscales(row, row.strip.subscales, format.subscales_at);
  if (format.subminimums_at != 0) pack_subscales(row, row.strip.subminimums, format.subminimums_at);
  if (format.zeros_at == 0) return;
  const uint16_t* zeros = row.plane(row.strip.zero_points);
  for (int column = 0; column < row.layout.columns; column += 1 << format.record_shift) {
    write_bits(row.record(column) + format.zeros_at, row.tile_row * (format.code_bits + 1),
               zeros[column / row.encoding.block]);
  }
}

void pack_vectors(const Row& row) {
  const Format& format = row.layout.format;
  const uint16_t* codes = row.plane(row.strip.vector_codes);
  const uint8_t* signs = row.plane(row.strip.signs);
  const uint8_t* shifts = row.plane(row.strip.shifts);
  for (int column = 0; column < row.layout.columns; column += 8) {
    uint32_t field = *codes++;
    if (format.vector == 4) field |= uint32_t{*codes++} << format.code_bits;
    if (format.sign_bits != 0) {
      field |= (*signs++ & ((1U << format.sign_bits) - 1)) << (format.field_bits - format.sign_bits);
    }
    std::byte* block = row.tile + column / kBlockColumns * format.code_bytes;
    const int at = row.tile_row * kBlockColumns + column % kBlockColumns;
    write_bits(block, at / 8 * format.field_bits, field);
    if (format.shifts_at == 0) continue;
    write_bits(block + format.shifts_at, at >> format.shift_group_shift, shifts[column >> format.shift_group_shift]);
  }
}

// Eight columns of a row are one pair for each of four neighbouring lanes, so those lanes are packed together.
using EightCodes = uint8_t __attribute__((vector_size(8)));
using FourWords = uint16_t __attribute__((vector_size(16)));

void pack_lanes(const uint8_t* codes, int stride, int row, int bits, int words, std::byte* block) {
  FourWords word{};
  int filled = 0;
  for (int pair = 0, written = 0; written < words; ++pair) {
    EightCodes narrow_codes;
    std::memcpy(&narrow_codes, codes + (row + pair % 2 * kHalfTile) * stride + pair / 2 * 8, sizeof narrow_codes);
    const auto next = __builtin_convertvector(narrow_codes, FourWords);
    word |= next << filled;
    filled += bits;
    if (filled < 16) continue;
    const auto lanes = std::bit_cast<std::array<uint32_t, 4>>(word);
    for (int i = 0; i < 4; ++i) std::memcpy(block + word_offset(row * 4 + i, written), &lanes[i], 4);
    ++written;
    filled -= 16;
    word = next >> (bits - filled);
  }
}

// `codes` has a tile's rows, padded to whole blocks.
void pack_codes(const PackedMatrix& layout, const std::vector<uint8_t>& codes, std::byte* tile) {
  const Format& format = layout.format;
  const int stride = static_cast<int>(codes.size()) / kTileRows;
  for (int block = 0; block < stride / kBlockColumns; ++block) {
    const int at = block * format.code_bytes;
    const int words = std::min(format.code_bytes, layout.scales_at - at) / kWarpBytes * 4;
    for (int row = 0; row < kHalfTile; ++row) {
      pack_lanes(codes.data() + block * kBlockColumns, stride, row, format.code_bits, words, tile + at);
    }
  }
}

void pack_row(const Row& row, std::vector<uint8_t>& codes) {
  const Format& format = row.layout.format;
  if (format.scale_bytes != 0) pack_records(row);
  if (format.levels == Levels::dense) return pack_dense(row);
  if (format.levels == Levels::vector) return pack_vectors(row);
  const void* from = row.plane(row.strip.codes);
  if (format.levels == Levels::fp8) from = row.elements().data();
  std::memcpy(&codes[codes.size() / kTileRows * static_cast<size_t>(row.tile_row)], from,
              static_cast<size_t>(row.layout.columns));
}

Format format_of(std::span<const TensorPtr> tensors, DType element) {
  const Encoding& encoding = tensors.front()->encoding();
  if (encoding.kind == EncodingKind::dense || (encoding.kind == EncodingKind::fp8 && element == encoding.element)) {
    Format format = dense_format(element);
    format.has_row_scale = encoding.has_row_scale;
    return format;
  }
  return quantised_format(encoding, std::ranges::all_of(tensors, [](const TensorPtr& tensor) {
                            return tensor->rows() % kHalfTile == 0 && tensor->encoding().scale_rows % kHalfTile == 0;
                          }));
}

void lay_out_tile(PackedMatrix& layout) {
  const Format& format = layout.format;
  const int steps = divide_up(layout.columns, kStepColumns);
  if (format.levels == Levels::dense) {
    layout.tile_bytes = steps * (format.code_bytes / kBlockSteps);
    return;
  }
  const int last_columns = layout.columns % kBlockColumns;
  layout.scales_at = format.levels == Levels::vector ? divide_up(layout.columns, kBlockColumns) * format.code_bytes
                                                     : divide_up(steps * format.code_bits, kBlockSteps) * kWarpBytes;
  layout.tile_bytes = scales_of(format, layout.scales_at, layout.columns / kBlockColumns) +
                      round_up((last_columns >> format.record_shift) * format.record_bytes, 16);
}

}  // namespace

bool can_pack(const Encoding& encoding) {
  if (encoding.kind == EncodingKind::dense) return true;
  if (encoding.block % kStepColumns != 0 || encoding.group % kStepColumns != 0) return false;
  if (encoding.group != 0 && std::gcd(encoding.block, kBlockColumns) % encoding.group != 0) return false;
  if (encoding.kind == EncodingKind::fp8) return encoding.element == DType::f8_e4m3;
  if (encoding.kind == EncodingKind::table) return encoding.codebook->vector != 1 || encoding.code_bits == 4;
  return encoding.code_bits == 8 || (encoding.code_bits >= 2 && encoding.code_bits <= 6);
}

Packer::Packer(std::vector<TensorPtr> tensors, bool gated, DType element)
    : tensors_(std::move(tensors)), gated_(gated), layout_{.format = format_of(tensors_, element)} {
  int64_t rows = 0;
  for (const TensorPtr& tensor : tensors_)
    rows += gated ? round_up<int64_t>(tensor->rows(), kHalfTile) : tensor->rows();
  layout_.tiles = checked_cast<int>(round_up<int64_t>(rows, kTileRows), "a matrix's row count") / kTileRows;
  // The factor keeps a tile's size in range too.
  layout_.columns = checked_cast<int>(tensors_.front()->columns() * 128, "a matrix's column count times 128") / 128;
  lay_out_tile(layout_);
}

size_t Packer::row_scale_bytes(int tiles) const {
  return layout_.format.has_row_scale ? static_cast<size_t>(tiles) * kTileRows * sizeof(float) : 0;
}

std::vector<Packer::Run> Packer::runs_of(int tile) const {
  const int height = gated_ ? kHalfTile : kTileRows;
  std::vector<Run> runs;
  int64_t before = 0;
  for (const TensorPtr& tensor : tensors_) {
    const int64_t top = int64_t{tile} * height - (gated_ ? 0 : before);
    const int64_t first = std::max<int64_t>(top, 0);
    const int64_t end = std::min(top + height, tensor->rows());
    const int64_t tile_row = gated_ && before != 0 ? kHalfTile : first - top;
    if (first < end) {
      runs.push_back({tensor.get(), first, static_cast<int>(end - first), static_cast<int>(tile_row), before + first});
    }
    before += tensor->rows();
  }
  return runs;
}

void Packer::pack(int first_tile, int tiles, std::byte* data, std::byte* row_scales, Strip& strip) const {
  const Levels levels = layout_.format.levels;
  const bool in_lanes = levels != Levels::dense && levels != Levels::vector;
  std::vector<uint8_t> codes(in_lanes ? static_cast<size_t>(kTileRows * round_up(layout_.columns, kBlockColumns)) : 0);
  std::fill_n(row_scales, row_scale_bytes(tiles), std::byte{0});
  for (int i = 0; i < tiles; ++i) {
    std::byte* tile = data + tile_bytes(i);
    std::memset(tile, 0, tile_bytes(1));
    std::ranges::fill(codes, uint8_t{0});
    for (const Run& run : runs_of(first_tile + i)) {
      run.tensor->read(run.first_row, run.rows, strip);
      for (int row = 0; row < run.rows; ++row)
        pack_row({encoding(), strip, row, layout_, tile, run.tile_row + row}, codes);
      if (!layout_.format.has_row_scale) continue;
      std::memcpy(row_scales + row_scale_bytes(i) + static_cast<size_t>(run.tile_row) * sizeof(float),
                  strip.row_scales.data(), static_cast<size_t>(run.rows) * sizeof(float));
    }
    if (in_lanes) pack_codes(layout_, codes, tile);
  }
  release(first_tile, tiles);
}

void Packer::release(int first_tile, int tiles) const {
  const int64_t height = gated_ ? kHalfTile : kTileRows;
  int64_t top = first_tile * height;
  for (const TensorPtr& tensor : tensors_) {
    const int64_t first = std::max<int64_t>(top, 0);
    const int64_t end = std::min(top + tiles * height, tensor->rows());
    if (first < end) tensor->release(first, end - first);
    if (!gated_) top -= tensor->rows();
  }
}

std::vector<float> Packer::in_stored_order(std::span<const float> values) const {
  if (values.empty()) return {};
  std::vector<float> stored(static_cast<size_t>(layout_.tiles) * kTileRows);
  for (int tile = 0; tile < layout_.tiles; ++tile) {
    for (const Run& run : runs_of(tile)) {
      std::copy_n(values.begin() + run.merged_row, run.rows, stored.begin() + tile * kTileRows + run.tile_row);
    }
  }
  return stored;
}

}  // namespace quire::cuda::gemm
