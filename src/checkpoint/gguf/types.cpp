#include "checkpoint/gguf/types.h"

#include <array>
#include <bit>

#include "checkpoint/encodings/encodings.h"
#include "checkpoint/tensors/store.h"

namespace quire::gguf {
namespace {

// Where one block's fields go.
struct Block {
  uint8_t* codes;
  uint16_t* vector_codes;
  uint8_t* signs;
  uint8_t* shifts;
  float* scale;
  float* minimum;
  uint8_t* subscales;
  uint8_t* subminimums;
};

using Bytes = const uint8_t* __restrict;

float half_at(Bytes from) { return f16_to_float(load_unaligned<uint16_t>(from)); }

// GGUF's usual packing: in each run of `Run` bytes, the lowest `Bits` of every byte hold the first `Run` numbers, the
// next `Bits` the following `Run`, and so on. With a `Shift`, the fields are the high bits of numbers already in `to`.
template <int Count, int Bits, int Run, int Shift = 0>
void unpack_fields(Bytes from, uint8_t* __restrict to) {
  constexpr int kFields = 8 / Bits;
#pragma GCC unroll 16
  for (int run = 0; run < Count / Run; ++run) {
#pragma GCC unroll 1
    for (int i = 0; i < Run; ++i) {
      const uint8_t byte = from[run / kFields * Run + i];
      const auto field = static_cast<uint8_t>(byte >> (run % kFields * Bits) & ((1 << Bits) - 1));
      to[run * Run + i] = Shift == 0 ? field : static_cast<uint8_t>(to[run * Run + i] | field << Shift);
    }
  }
}

// Bit i of `from` becomes bit 4 of code i.
void add_fifth_bits(Bytes from, uint8_t* __restrict codes) {
  for (size_t i = 0; i < 4; ++i) {
    const uint64_t own_bits = from[i] * 0x0101010101010101ULL & 0x8040201008040201ULL;
    const uint64_t fifth_bits = (own_bits + 0x7F7F7F7F7F7F7F7FULL) >> 3 & 0x1010101010101010ULL;
    const uint64_t eight = load_unaligned<uint64_t>(codes + 8 * i) | fifth_bits;
    std::memcpy(codes + 8 * i, &eight, sizeof eight);
  }
}

template <int Count>
void offset_signed(Bytes from, uint8_t* __restrict to) {
  for (int i = 0; i < Count; ++i) to[i] = from[i] ^ 0x80;
}

uint8_t with_parity(uint32_t seven_signs) {
  const uint32_t signs = seven_signs & 0x7F;
  return static_cast<uint8_t>(signs | static_cast<uint32_t>(__builtin_parity(signs)) << 7);
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL.
template <int Bits, bool Offset>
void unpack_legacy(Bytes from, const Block& to) {
  constexpr int kHeader = Offset ? 4 : 2;
  *to.scale = half_at(from);
  if (Offset) *to.minimum = -half_at(from + 2);
  unpack_fields<32, 4, 16>(from + kHeader + (Bits == 5 ? 4 : 0), to.codes);
  if (Bits == 5) add_fifth_bits(from + kHeader, to.codes);
}

void unpack_q8_0(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  offset_signed<32>(from + 2, to.codes);
}

void unpack_mxfp4(Bytes from, const Block& to) {
  *to.scale = e8m0_to_float(from[0]);
  unpack_fields<32, 4, 16>(from + 1, to.codes);
}

// The scales are E4M3 without a sign, and its NaN stands for 0.
void unpack_nvfp4(Bytes from, const Block& to) {
  for (int i = 0; i < 4; ++i) {
    const auto bits = static_cast<uint8_t>(from[i] & 0x7F);
    to.scale[i] = bits == 0x7F ? 0.0F : e4m3_to_float(bits);
  }
  unpack_fields<64, 4, 8>(from + 4, to.codes);
}

// A ternary weight is scale * (code - 1), which is -scale * ((3 - code) - 2): centred, as kernels like it best.
void centre_ternary(Bytes scale, const Block& to) {
  *to.scale = -half_at(scale);
  for (int i = 0; i < 256; ++i) to.codes[i] ^= 3;
}

// A byte is a fraction of 256, whose first digits in base 3 are codes. They lie as unpack_fields' do.
template <int Digits, int Run>
void unpack_base_three(Bytes from, uint8_t* __restrict to) {
  for (int digit = 0, power = 1; digit < Digits; ++digit, power *= 3) {
    for (int i = 0; i < Run; ++i) to[digit * Run + i] = static_cast<uint8_t>((from[i] * power & 0xFF) * 3 >> 8);
  }
}

void unpack_tq1_0(Bytes from, const Block& to) {
  unpack_base_three<5, 32>(from, to.codes);
  unpack_base_three<5, 16>(from + 32, to.codes + 160);
  unpack_base_three<4, 4>(from + 48, to.codes + 240);
  centre_ternary(from + 52, to);
}

void unpack_tq2_0(Bytes from, const Block& to) {
  unpack_fields<256, 2, 32>(from, to.codes);
  centre_ternary(from + 64, to);
}

void unpack_q2_k(Bytes from, const Block& to) {
  for (int i = 0; i < 16; ++i) {
    to.subscales[i] = from[i] & 15;
    to.subminimums[i] = from[i] >> 4;
  }
  unpack_fields<256, 2, 32>(from + 16, to.codes);
  *to.scale = half_at(from + 80);
  *to.minimum = half_at(from + 82);
}

void unpack_q3_k(Bytes from, const Block& to) {
  unpack_fields<256, 2, 32>(from + 32, to.codes);
  unpack_fields<256, 1, 32, 2>(from, to.codes);
  unpack_fields<16, 4, 8>(from + 96, to.subscales);
  unpack_fields<16, 2, 4, 4>(from + 104, to.subscales);
  *to.scale = half_at(from + 108);
}

// Q4_K and Q5_K.
template <int Bits>
void unpack_k_with_minimum(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  *to.minimum = half_at(from + 2);
  // Four whole six-bit numbers sit in the low bits of `own`. Its spare bits top up four nibbles of `shared`.
  const auto eight_of = [](uint32_t own, uint32_t shared, uint8_t* numbers) {
    const std::array<uint32_t, 2> words = {own & 0x3F3F3F3F, (shared & 0x0F0F0F0F) | (own >> 2 & 0x30303030)};
    std::memcpy(numbers, words.data(), sizeof words);
  };
  const auto shared = load_unaligned<uint32_t>(from + 12);
  eight_of(load_unaligned<uint32_t>(from + 4), shared, to.subscales);
  eight_of(load_unaligned<uint32_t>(from + 8), shared >> 4, to.subminimums);
  unpack_fields<256, 4, 32>(from + (Bits == 5 ? 48 : 16), to.codes);
  if (Bits == 5) unpack_fields<256, 1, 32, 4>(from + 16, to.codes);
}

void unpack_q6_k(Bytes from, const Block& to) {
  unpack_fields<256, 4, 64>(from, to.codes);
  unpack_fields<256, 2, 32, 4>(from + 128, to.codes);
  offset_signed<16>(from + 192, to.subscales);
  *to.scale = half_at(from + 208);
}

void unpack_iq4_xs(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  unpack_fields<8, 4, 1>(from + 4, to.subscales);
  unpack_fields<8, 2, 1, 4>(from + 2, to.subscales);
  unpack_fields<256, 4, 16>(from + 8, to.codes);
}

// A word with four runs of seven signs, then the group's subscale.
void unpack_signs_and_subscale(Bytes from, size_t group, const Block& to) {
  const auto word = load_unaligned<uint32_t>(from);
  for (size_t i = 0; i < 4; ++i) to.signs[4 * group + i] = with_parity(word >> 7 * i);
  to.subscales[group] = static_cast<uint8_t>(word >> 28);
}

// Codes with their low bytes in one array and their `Bits` high bits packed in another.
template <int Count, int Bits>
void unpack_wide_codes(Bytes low, Bytes high, const Block& to) {
  for (int i = 0; i < Count; ++i) {
    to.vector_codes[i] = static_cast<uint16_t>(low[i] | (high[i * Bits / 8] >> i * Bits % 8 & ((1 << Bits) - 1)) << 8);
  }
}

void unpack_iq2_xxs(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  for (size_t group = 0; group < 8; ++group) {
    for (size_t i = 0; i < 4; ++i) to.vector_codes[4 * group + i] = from[2 + 8 * group + i];
    unpack_signs_and_subscale(from + 6 + 8 * group, group, to);
  }
}

void unpack_iq2_xs(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  for (size_t i = 0; i < 32; ++i) {
    const auto word = load_unaligned<uint16_t>(from + 2 + 2 * i);
    to.vector_codes[i] = word & 511;
    to.signs[i] = with_parity(word >> 9);
  }
  unpack_fields<16, 4, 1>(from + 66, to.subscales);
}

void unpack_iq2_s(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  unpack_wide_codes<32, 2>(from + 2, from + 66, to);
  std::memcpy(to.signs, from + 34, 32);
  unpack_fields<16, 4, 1>(from + 74, to.subscales);
}

void unpack_iq3_xxs(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  for (size_t i = 0; i < 64; ++i) to.vector_codes[i] = from[2 + i];
  for (size_t group = 0; group < 8; ++group) unpack_signs_and_subscale(from + 66 + 4 * group, group, to);
}

void unpack_iq3_s(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  unpack_wide_codes<64, 1>(from + 2, from + 66, to);
  std::memcpy(to.signs, from + 74, 32);
  unpack_fields<8, 4, 1>(from + 106, to.subscales);
}

void unpack_iq1_s(Bytes from, const Block& to) {
  *to.scale = half_at(from);
  for (size_t group = 0; group < 8; ++group) {
    const auto word = load_unaligned<uint16_t>(from + 34 + 2 * group);
    for (size_t i = 0; i < 4; ++i) {
      to.vector_codes[4 * group + i] = static_cast<uint16_t>(from[2 + 4 * group + i] | (word >> 3 * i & 7) << 8);
    }
    to.subscales[group] = word >> 12 & 7;
    to.shifts[group] = static_cast<uint8_t>(word >> 15);
  }
}

void unpack_iq1_m(Bytes from, const Block& to) {
  unpack_wide_codes<32, 4>(from, from + 32, to);
  for (size_t i = 0; i < 32; ++i) {
    to.shifts[i] = static_cast<uint8_t>(to.vector_codes[i] >> 11);
    to.vector_codes[i] &= 2047;
  }
  // Each word has four subscales and a quarter of the scale's bits.
  uint16_t scale = 0;
  for (size_t quarter = 0; quarter < 4; ++quarter) {
    const auto word = load_unaligned<uint16_t>(from + 48 + 2 * quarter);
    for (size_t i = 0; i < 4; ++i) to.subscales[4 * quarter + i] = word >> 3 * i & 7;
    scale |= static_cast<uint16_t>(word >> 12 << 4 * quarter);
  }
  *to.scale = f16_to_float(scale);
}

template <void (*UnpackBlock)(Bytes, const Block&)>
void unpack_row(const Type& type, const std::byte* stored, int64_t row, Strip& strip) {
  const auto blocks = static_cast<size_t>(strip.columns / type.block_columns());
  const size_t total = blocks * strip.rows;
  // Each gives a plane's part for a block of this row.
  const auto walker = [&](auto& plane) {
    const size_t step = plane.size() / total;
    return [start = plane.data() + row * blocks * step, step](size_t block) { return start + block * step; };
  };
  const auto codes = walker(strip.codes);
  const auto vector_codes = walker(strip.vector_codes);
  const auto signs = walker(strip.signs);
  const auto shifts = walker(strip.shifts);
  const auto scale = walker(strip.scales);
  const auto minimum = walker(strip.minimums);
  const auto subscales = walker(strip.subscales);
  const auto subminimums = walker(strip.subminimums);
  const auto block_bytes = static_cast<size_t>(type.block_bytes);
  for (size_t i = 0; i < blocks; ++i) {
    UnpackBlock(reinterpret_cast<const uint8_t*>(stored) + i * block_bytes,
                {codes(i), vector_codes(i), signs(i), shifts(i), scale(i), minimum(i), subscales(i), subminimums(i)});
  }
}

constexpr Type kTypes[] = {
    {0, dense_encoding(DType::f32), 4, nullptr},
    {1, dense_encoding(DType::f16), 2, nullptr},
    {30, dense_encoding(DType::bf16), 2, nullptr},
    {2, encodings::kQ40, 18, unpack_row<unpack_legacy<4, false>>},
    {3, encodings::kQ41, 20, unpack_row<unpack_legacy<4, true>>},
    {6, encodings::kQ50, 22, unpack_row<unpack_legacy<5, false>>},
    {7, encodings::kQ51, 24, unpack_row<unpack_legacy<5, true>>},
    {8, encodings::kQ80, 34, unpack_row<unpack_q8_0>},
    {10, encodings::kQ2K, 84, unpack_row<unpack_q2_k>},
    {11, encodings::kQ3K, 110, unpack_row<unpack_q3_k>},
    {12, encodings::kQ4K, 144, unpack_row<unpack_k_with_minimum<4>>},
    {13, encodings::kQ5K, 176, unpack_row<unpack_k_with_minimum<5>>},
    {14, encodings::kQ6K, 210, unpack_row<unpack_q6_k>},
    {16, encodings::kIq2Xxs, 66, unpack_row<unpack_iq2_xxs>},
    {17, encodings::kIq2Xs, 74, unpack_row<unpack_iq2_xs>},
    {18, encodings::kIq3Xxs, 98, unpack_row<unpack_iq3_xxs>},
    {19, encodings::kIq1S, 50, unpack_row<unpack_iq1_s>},
    {20, encodings::kIq4Nl, 18, unpack_row<unpack_legacy<4, false>>},
    {21, encodings::kIq3S, 110, unpack_row<unpack_iq3_s>},
    {22, encodings::kIq2S, 82, unpack_row<unpack_iq2_s>},
    {23, encodings::kIq4Xs, 136, unpack_row<unpack_iq4_xs>},
    {29, encodings::kIq1M, 56, unpack_row<unpack_iq1_m>},
    {34, encodings::kTq10, 54, unpack_row<unpack_tq1_0>},
    {35, encodings::kTq20, 66, unpack_row<unpack_tq2_0>},
    {39, encodings::mxfp4(), 17, unpack_row<unpack_mxfp4>},
    {40, encodings::nvfp4(ActivationScheme::unquantized), 36, unpack_row<unpack_nvfp4>, 4},
};

}  // namespace

const Type* find_type(uint32_t id) {
  for (const Type& type : kTypes) {
    if (type.id == id) return &type;
  }
  return nullptr;
}

const Type* find_type(std::string_view name) {
  for (const Type& type : kTypes) {
    if (type.encoding.name == name) return &type;
  }
  return nullptr;
}

std::string unsupported_type_name(uint32_t id) {
  constexpr std::pair<uint32_t, const char*> kNames[] = {
      {9, "Q8_1"}, {15, "Q8_K"},     {24, "I8"},       {25, "I16"},      {26, "I32"},  {27, "I64"},
      {28, "F64"}, {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {41, "Q1_0"}, {42, "Q2_0"}};
  for (const auto& [known, name] : kNames) {
    if (known == id) return name;
  }
  return "number " + std::to_string(id);
}

}  // namespace quire::gguf
