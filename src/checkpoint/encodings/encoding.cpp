#include "checkpoint/encodings/encoding.h"

#include "base/checked.h"
#include "checkpoint/encodings/encodings.h"

namespace quire {
namespace {

void look_up_levels(const Codebook& codebook, const Strip& strip, size_t first, size_t count, float* levels) {
  const auto vector = static_cast<size_t>(codebook.vector);
  for (size_t i = 0; i < count; ++i) {
    const size_t at = first + i;
    int level = vector == 1 ? codebook.levels[strip.codes[at]]
                            : codebook.levels[strip.vector_codes[at / vector] * vector + at % vector];
    if (codebook.sign_bits != 0 && (strip.signs[at / 8] >> at % 8 & 1) != 0) level = -level;
    if (codebook.shift_group != 0) level += strip.shifts[at / codebook.shift_group] != 0 ? -1 : 1;
    levels[i] = static_cast<float>(level);
  }
}

// The levels of `count` numbers that share their scales. `first` counts from the start of the strip.
void read_levels(const Encoding& encoding, const Strip& strip, size_t first, size_t count, float* levels) {
  if (encoding.kind == EncodingKind::fp8) return widen(encoding.element, &strip.elements[first], count, levels);
  if (encoding.kind == EncodingKind::table) return look_up_levels(*encoding.codebook, strip, first, count, levels);
  const int zero = encoding.has_zero_points ? strip.zero_points[first / encoding.block] : encoding.zero;
  const uint8_t* codes = &strip.codes[first];
  for (size_t i = 0; i < count; ++i) levels[i] = static_cast<float>(codes[i] - zero);
}

// Every format's reference folds its scales together before it multiplies a level.
float multiplier_at(const Encoding& encoding, const Strip& strip, size_t at) {
  float multiplier = encoding.block != 0 ? strip.scales[at / encoding.block] : 1.0F;
  if (encoding.has_row_scale) {
    const size_t row = at / strip.columns;
    multiplier = strip.row_divisors.empty() ? multiplier * strip.row_scales[row] : multiplier / strip.row_divisors[row];
  }
  if (encoding.group != 0) {
    const int stored = strip.subscales[at / encoding.group];
    multiplier *= static_cast<float>(stored * encoding.subscale_step + encoding.subscale_base);
  }
  return multiplier * encoding.factor;
}

float minimum_at(const Encoding& encoding, const Strip& strip, size_t at) {
  if (!encoding.has_minimum) return 0.0F;
  const float minimum = strip.minimums[at / encoding.block];
  return encoding.group != 0 ? minimum * static_cast<float>(strip.subminimums[at / encoding.group]) : minimum;
}

}  // namespace

void decode(const Encoding& encoding, const Strip& strip, float* values) {
  const auto count = static_cast<size_t>(strip.rows * strip.columns);
  if (encoding.kind == EncodingKind::dense) return widen(encoding.element, strip.elements.data(), count, values);
  const size_t run = encoding.group != 0 ? encoding.group : (encoding.block != 0 ? encoding.block : strip.columns);
  for (size_t first = 0; first < count; first += run) {
    float* levels = values + first;
    read_levels(encoding, strip, first, run, levels);
    const float multiplier = multiplier_at(encoding, strip, first);
    const float minimum = minimum_at(encoding, strip, first);
    for (size_t i = 0; i < run; ++i) levels[i] = multiplier * levels[i] - minimum;
  }
}

size_t packed_bytes(const Encoding& encoding, int64_t rows, int64_t columns) {
  if (encoding.kind == EncodingKind::dense) return static_cast<size_t>(rows * columns) * size_of(encoding.element);
  const int64_t fields = encoding.has_minimum ? 2 : 1;
  int64_t row_bits = columns * encoding.code_bits;
  if (const Codebook* codebook = encoding.codebook) {
    row_bits = row_bits / codebook->vector + columns / 8 * codebook->sign_bits;
    if (codebook->shift_group != 0) row_bits += columns / codebook->shift_group;
  }
  if (encoding.group != 0) row_bits += columns / encoding.group * fields * encoding.subscale_bits;
  if (encoding.has_row_scale) row_bits += 32;
  const int64_t blocks = encoding.block != 0 ? columns / encoding.block : 0;
  if (encoding.has_zero_points) row_bits += blocks * encoding.code_bits;
  const int64_t scales = ceil_div<int64_t>(rows, encoding.scale_rows) * blocks * fields;
  return static_cast<size_t>(ceil_div<int64_t>(rows * row_bits, 8)) +
         static_cast<size_t>(scales) * size_of(encoding.scale_type);
}

std::vector<Encoding> known_encodings(int64_t columns) {
  using namespace encodings;
  std::vector<Encoding> known = {dense_encoding(DType::f32), dense_encoding(DType::f16), dense_encoding(DType::bf16)};
  const auto add = [&known](std::initializer_list<Encoding> more) { known.insert(known.end(), more); };
  add({kQ40, kQ41, kQ50, kQ51, kQ80, kQ2K, kQ3K, kQ4K, kQ5K, kQ6K});
  add({kIq4Nl, kIq4Xs, kIq1S, kIq1M, kIq2Xxs, kIq2Xs, kIq2S, kIq3Xxs, kIq3S});
  add({mxfp4(), nvfp4(ActivationScheme::fp4)});
  for (const int bits : {4, 8}) {
    add({integer(bits, 32, DType::bf16, true), integer(bits, 64, DType::f32, false),
         integer(bits, 128, DType::bf16, false), integer(bits, 128, DType::f16, true),
         integer(bits, 0, DType::f32, false), integer(bits, static_cast<int>(columns), DType::f32, true)});
  }
  add({integer(8, 0, DType::f32, false, ActivationScheme::int8)});
  add({fp8(ActivationScheme::unquantized), fp8(ActivationScheme::fp8), fp8(ActivationScheme::fp8, 128, 128)});
  // TQ1_0 differs from TQ2_0 in its name alone.
  add({kTq20, integer(2, 128, DType::f16, true), integer(3, 32, DType::f16, true)});
  return known;
}

}  // namespace quire
