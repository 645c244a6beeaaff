#include "checkpoint/safetensors/tensors.h"

#include <algorithm>

#include "base/checked.h"
#include "checkpoint/encodings/strip.h"

namespace quire::safetensors {
namespace {

// Copies columns `first` to `first + count` of a [height][width] array of T, as the rows of `to`.
template <typename T>
void transpose(const std::byte* from, int64_t height, int64_t width, int64_t first, int64_t count, std::byte* to) {
  // A tile's lines all fall in one cache set when the width is a power of two, so it is kept below the associativity.
  constexpr int64_t kTile = 8;
  for (int64_t top = 0; top < height; top += kTile) {
    const int64_t bottom = std::min(top + kTile, height);
    for (int64_t column = 0; column < count; ++column) {
      for (int64_t row = top; row < bottom; ++row) {
        std::memcpy(to + (column * height + row) * sizeof(T), from + (row * width + first + column) * sizeof(T),
                    sizeof(T));
      }
    }
  }
}

// The number that starts at `bit`, in the lowest bits of the result.
int bits_from(const std::byte* packed, int64_t bit, int bits) {
  int window = std::to_integer<int>(packed[bit / 8]);
  if (bit % 8 + bits > 8) window |= std::to_integer<int>(packed[bit / 8 + 1]) << 8;
  return window >> bit % 8;
}

// `count` is a multiple of 8.
template <int Bits>
void unpack_narrow_row(const std::byte* packed, int64_t count, uint8_t* __restrict codes) {
  for (int64_t first = 0; first < count; first += 8, packed += Bits) {
    uint32_t eight = 0;
    std::memcpy(&eight, packed, Bits);
    for (int i = 0; i < 8; ++i) codes[first + i] = eight >> i * Bits & ((1U << Bits) - 1);
  }
}

void unpack_row(const std::byte* packed, int bits, uint8_t flip, int64_t count, uint8_t* __restrict codes) {
  const auto* __restrict bytes = reinterpret_cast<const uint8_t*>(packed);
  if (bits < 4) return (bits == 2 ? unpack_narrow_row<2> : unpack_narrow_row<3>)(packed, count, codes);
  if (bits == 8) {
    for (int64_t i = 0; i < count; ++i) codes[i] = bytes[i] ^ flip;
    return;
  }
  for (int64_t i = 0; i < count / 2; ++i) {
    codes[2 * i] = bytes[i] & 15;
    codes[2 * i + 1] = bytes[i] >> 4;
  }
  if (count % 2 != 0) codes[count - 1] = bytes[count / 2] & 15;
}

void take_nibbles(const std::byte* __restrict words, int64_t nibble, int64_t count, uint8_t* __restrict codes) {
  const auto shift = static_cast<uint32_t>(4 * nibble);
  for (int64_t i = 0; i < count; ++i) codes[i] = load_unaligned<uint32_t>(words + 4 * i) >> shift & 15;
}

// The place of a row among the eight of an AWQ word.
int64_t awq_nibble(int64_t row) { return row % 8 / 2 + row % 2 * 4; }

class DenseTensor final : public MappedTensor {
 public:
  DenseTensor(const std::string& name, const StoredTensor& stored, DType type, bool transposed)
      : MappedTensor(name, stored.shape[transposed ? 1 : 0], stored.shape[transposed ? 0 : 1], dense_encoding(type),
                     {stored}),
        bytes_(stored.bytes),
        transposed_(transposed) {}

  void read(int64_t first_row, int64_t count, Strip& strip) const override {
    shape_strip(encoding(), count, columns(), strip);
    const DType type = encoding().element;
    if (transposed_) {
      const auto copy = type == DType::f32 ? transpose<uint32_t> : transpose<uint16_t>;
      copy(bytes_.data(), columns(), rows(), first_row, count, own_elements(type, strip));
    } else {
      const size_t row_bytes = columns() * size_of(type);
      strip.elements = bytes_.subspan(first_row * row_bytes, count * row_bytes);
    }
  }

 private:
  std::span<const std::byte> bytes_;
  bool transposed_;
};

std::vector<StoredTensor> stored_tensors(const QuantizedParts& parts) {
  std::vector<StoredTensor> tensors = {parts.codes.stored, parts.scales};
  if (parts.zero_points) tensors.push_back(parts.zero_points->stored);
  return tensors;
}

class QuantizedTensor final : public MappedTensor {
 public:
  QuantizedTensor(const std::string& name, int64_t rows, int64_t columns, const Encoding& encoding,
                  QuantizedParts parts)
      : MappedTensor(name, rows, columns, encoding, stored_tensors(parts)),
        parts_(std::move(parts)),
        groups_(ceil_div(columns, parts_.group)) {}

  std::span<const int32_t> column_order() const override { return parts_.column_order; }

  void read(int64_t first_row, int64_t count, Strip& strip) const override {
    shape_strip(encoding(), count, columns(), strip);
    if (encoding().kind == EncodingKind::fp8 && parts_.codes.packing == Packing::columns) {
      transpose<uint8_t>(parts_.codes.stored.bytes.data(), columns(), rows(), first_row, count,
                         own_elements(encoding().element, strip));
    } else if (encoding().kind == EncodingKind::fp8) {
      strip.elements = parts_.codes.stored.bytes.subspan(first_row * columns(), count * columns());
    } else {
      read_codes(first_row, strip);
      if (!parts_.column_order.empty()) reorder_codes(strip);
    }
    read_scales(first_row, strip);
    if (parts_.zero_points) read_zero_points(*parts_.zero_points, first_row, strip);
  }

 private:
  void read_codes(int64_t first_row, Strip& strip) const {
    const int bits = encoding().code_bits;
    const std::span<const std::byte> bytes = parts_.codes.stored.bytes;
    const Packing packing = parts_.codes.packing;
    if (packing == Packing::awq_columns) return read_awq_codes(first_row, strip);
    const int64_t row_bytes = static_cast<int64_t>(bytes.size()) / rows();
    const std::byte* packed = &bytes[first_row * row_bytes];
    if (packing == Packing::words_by_column) {
      strip.storage.resize(strip.rows * row_bytes);
      transpose<uint32_t>(bytes.data(), row_bytes / 4, rows(), first_row, strip.rows, strip.storage.data());
      packed = strip.storage.data();
    }
    const uint8_t flip = packing == Packing::signed_rows ? 0x80 : 0;
    for (int64_t row = 0; row < strip.rows; ++row) {
      unpack_row(packed + row * row_bytes, bits, flip, columns(), &strip.codes[row * columns()]);
    }
  }

  void read_awq_codes(int64_t first_row, Strip& strip) const {
    const int64_t first_word = first_row / 8;
    const int64_t words = ceil_div<int64_t>(first_row + strip.rows, 8) - first_word;
    strip.storage.resize(words * columns() * 4);
    transpose<uint32_t>(parts_.codes.stored.bytes.data(), columns(), rows() / 8, first_word, words,
                        strip.storage.data());
    for (int64_t row = first_row; row < first_row + strip.rows; ++row) {
      take_nibbles(&strip.storage[(row / 8 - first_word) * columns() * 4], awq_nibble(row), columns(),
                   &strip.codes[(row - first_row) * columns()]);
    }
  }

  void reorder_codes(Strip& strip) const {
    std::vector<uint8_t> in_file;
    for (auto row = strip.codes.begin(); row != strip.codes.end(); row += columns()) {
      in_file.assign(row, row + columns());
      std::transform(parts_.column_order.begin(), parts_.column_order.end(), row,
                     [codes = in_file.data()](int32_t column) { return codes[column]; });
    }
  }

  // Each stored group spans this many of the encoding's blocks.
  int64_t blocks_per_group() const { return encoding().block != 0 ? parts_.group / encoding().block : 1; }

  void read_scales(int64_t first_row, Strip& strip) const {
    std::vector<float>& scales = encoding().block != 0 ? strip.scales : strip.row_scales;
    const int64_t blocks = encoding().block != 0 ? columns() / encoding().block : 1;
    const int64_t repeats = blocks_per_group();
    const auto width = static_cast<int64_t>(size_of(parts_.scale_type));
    std::vector<std::byte> gathered(groups_ * width);
    for (int64_t row = 0; row < strip.rows; ++row) {
      const int64_t first = (first_row + row) / encoding().scale_rows * parts_.scale_row_stride;
      const std::byte* stored = &parts_.scales.bytes[first * width];
      if (parts_.scale_group_stride != 1) {
        for (int64_t group = 0; group < groups_; ++group) {
          std::copy_n(stored + group * parts_.scale_group_stride * width, width, &gathered[group * width]);
        }
        stored = gathered.data();
      }
      float* into = &scales[row * blocks];
      widen(parts_.scale_type, stored, groups_, into);
      for (int64_t block = blocks - 1; repeats > 1 && block > 0; --block) into[block] = into[block / repeats];
    }
    if (encoding().block == 0 || !encoding().has_row_scale) return;
    const bool divides = parts_.tensor_scale_divides;
    strip.row_scales.assign(strip.rows, divides ? 1.0F / parts_.tensor_scale : parts_.tensor_scale);
    if (divides) strip.row_divisors.assign(strip.rows, parts_.tensor_scale);
  }

  // Where a zero point lies, counted in numbers.
  int64_t zero_point_index(const Integers& zeros, int64_t row, int64_t group) const {
    const int64_t per_word = 32 / encoding().code_bits;
    switch (zeros.packing) {
      case Packing::columns:
        return group * rows() + row;
      case Packing::awq_columns:
        return group * rows() + row / 8 * 8 + awq_nibble(row);
      case Packing::words_by_row:
        return (row / per_word * groups_ + group) * per_word + row % per_word;
      default:
        return zeros.stored.bytes.size() == 1 ? 0 : row * groups_ + group;
    }
  }

  void read_zero_points(const Integers& zeros, int64_t first_row, Strip& strip) const {
    // Signed zero points take a byte each, even beside four-bit codes.
    const bool is_signed = zeros.packing == Packing::signed_rows;
    const int bits = is_signed ? 8 : encoding().code_bits;
    const int offset = is_signed ? 1 << (encoding().code_bits - 1) : parts_.zero_offset;
    const int mask = (1 << encoding().code_bits) - 1;
    const int64_t blocks = columns() / encoding().block;
    const int64_t repeats = blocks_per_group();
    for (int64_t row = 0; row < strip.rows; ++row) {
      const int64_t first = zero_point_index(zeros, first_row + row, 0);
      const int64_t stride = zero_point_index(zeros, first_row + row, 1) - first;
      for (int64_t block = 0; block < blocks; ++block) {
        const int64_t bit = (first + (repeats == 1 ? block : block / repeats) * stride) * bits;
        const int stored = bits_from(zeros.stored.bytes.data(), bit, bits);
        strip.zero_points[row * blocks + block] =
            static_cast<uint16_t>(is_signed ? (stored + offset) & mask : (stored & mask) + offset);
      }
    }
  }

  QuantizedParts parts_;
  int64_t groups_;
};

}  // namespace

TensorPtr dense_tensor(const std::string& name, const StoredTensor& stored, DType type, bool transposed) {
  return std::make_shared<DenseTensor>(name, stored, type, transposed);
}

TensorPtr quantized_tensor(const std::string& name, int64_t rows, int64_t columns, const Encoding& encoding,
                           QuantizedParts parts) {
  return std::make_shared<QuantizedTensor>(name, rows, columns, encoding, std::move(parts));
}

}  // namespace quire::safetensors
