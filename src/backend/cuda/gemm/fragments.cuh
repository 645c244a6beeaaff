#pragma once

#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/fields.h"

// Decodes a block into a warp's registers, as the A operands of its 16 steps. This defines a quantised weight's 16-bit
// value: fma(level - centre, scale, offset), where the level is exact and the scale and offset are each rounded once.
// Centring keeps the offset, and so its rounding, small.
namespace quire::cuda::gemm {

inline constexpr int kLanePairs = kBlockSteps * 4;
using Fragments = uint32_t[kLanePairs];

template <DType kType>
struct Pairs {
  static constexpr bool kHalf = kType == DType::f16;
  using Pair = std::conditional_t<kHalf, __half2, __nv_bfloat162>;
  static constexpr int kMantissa = kHalf ? 10 : 7;
  static constexpr int kBias = kHalf ? 15 : 127;

  static __device__ __forceinline__ Pair of(uint32_t bits) { return reinterpret_cast<const Pair&>(bits); }
  static __device__ __forceinline__ uint32_t subtract(uint32_t a, uint32_t b) {
    return bits_of_pair(__hsub2(of(a), of(b)));
  }
  static __device__ __forceinline__ uint32_t round(float low, float high) {
    if constexpr (kHalf) return bits_of_pair(__floats2half2_rn(low, high));
    return bits_of_pair(__floats2bfloat162_rn(low, high));
  }
  // Both halves of `levels` take half `which` of `scales` and `offsets`.
  static __device__ __forceinline__ uint32_t scale(uint32_t levels, uint32_t scales, uint32_t offsets, int which) {
    const auto spread = [which](Pair pair) { return which == 0 ? Pair(pair.x, pair.x) : Pair(pair.y, pair.y); };
    return bits_of_pair(__hfma2(of(levels), spread(of(scales)), spread(of(offsets))));
  }
};

constexpr uint32_t twice(uint32_t half) { return half * 0x10001; }

// (value & mask) | rest. The compiler spends two instructions on it when both are constants.
__device__ __forceinline__ uint32_t and_or(uint32_t value, uint32_t mask, uint32_t rest) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(value), "r"(mask), "r"(rest));
  return result;
}

// The centred codes at bit `first` of each half of `word`, which run on into `next`. A code is put in the mantissa of a
// float whose unit it then is, and the rest of that float is subtracted.
template <DType kType, int kBits>
__device__ __forceinline__ uint32_t centred_pair(uint32_t word, uint32_t next, int first) {
  using P = Pairs<kType>;
  if constexpr (kBits > P::kMantissa) {
    // Eight bits in bfloat16: the top one selects whether 128 or 256 is subtracted.
    word >>= first;
    return P::subtract(and_or(word, twice(0x7F), twice(0x4300)), (word & twice(0x80)) ^ twice(0x4380));
  } else {
    const int place = first % 8 + kBits <= P::kMantissa && first + kBits <= 16 ? first % 8 : 0;
    const int here = first + kBits <= 16 ? kBits : 16 - first;
    const uint32_t magic = twice((P::kBias + P::kMantissa - place) << P::kMantissa);
    uint32_t pair = and_or(word >> (first - place), twice(((1U << here) - 1) << place), magic);
    if (here < kBits) pair = and_or(next << here, twice((1U << kBits) - (1U << here)), pair);
    return P::subtract(pair, magic | twice(1U << (kBits - 1 + place)));
  }
}

template <int kBits>
__device__ __forceinline__ void read_words(const Block& block, int lane, uint32_t (&words)[4 * kBits + 1]) {
#pragma unroll
  for (int i = 0; i < kBits; ++i) {
    const uint4 vector = read_at<uint4>(block.codes, i * 32 + lane);
    words[4 * i] = vector.x;
    words[4 * i + 1] = vector.y;
    words[4 * i + 2] = vector.z;
    words[4 * i + 3] = vector.w;
  }
  words[4 * kBits] = 0;
}

template <DType kType, int kBits>
__device__ __forceinline__ void integer_levels(const Block& block, int lane, Fragments& pairs) {
  uint32_t words[4 * kBits + 1];
  read_words<kBits>(block, lane, words);
#pragma unroll
  for (int i = 0; i < kLanePairs; ++i) {
    pairs[i] = centred_pair<kType, kBits>(words[i * kBits / 16], words[i * kBits / 16 + 1], i * kBits % 16);
  }
}

// The table's bytes for the four codes in the low half of `codes`.
__device__ __forceinline__ uint32_t look_up(const Format& format, uint32_t codes) {
  const auto among = [codes](uint64_t table) {
    return __byte_perm(static_cast<uint32_t>(table), static_cast<uint32_t>(table >> 32), codes & 0x7777);
  };
  return __byte_perm(among(format.low_table), among(format.high_table), and_or(codes >> 1, 0x4444, 0x3210));
}

template <DType kType>
__device__ __forceinline__ void table_levels(const Format& format, const Block& block, int lane, Fragments& pairs) {
  uint32_t words[17];
  read_words<4>(block, lane, words);
#pragma unroll
  for (int step = 0; step < kBlockSteps; ++step) {
    const uint32_t even = look_up(format, words[step]);
    const uint32_t odd = look_up(format, words[step] >> 16);
    const uint32_t bytes[] = {__byte_perm(even, odd, 0x5410), __byte_perm(even, odd, 0x7632)};
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[4 * step + i] = centred_pair<kType, 8>(bytes[i / 2], 0, i % 2 * 8);
  }
}

// Gives 1/256 of each level, which is what e4m3's bits are worth in half precision.
template <DType kType>
__device__ __forceinline__ void fp8_levels(const Block& block, int lane, Fragments& pairs) {
  using P = Pairs<kType>;
  constexpr int kShift = 11 - P::kMantissa;
  uint32_t words[33];
  read_words<8>(block, lane, words);
#pragma unroll
  for (int i = 0; i < kLanePairs; ++i) {
    const uint32_t top = i % 2 == 0 ? words[i / 2] << 8 : words[i / 2];
    pairs[i] = and_or(top >> kShift, twice(0x7F00 >> kShift), top & twice(0x8000));
    if constexpr (!P::kHalf) pairs[i] = P::scale(pairs[i], (P::kBias + 112) << P::kMantissa, 0, 0);
  }
}

// The loop stays rolled, to keep the kernels small, so the registers shift down in place of being indexed.
template <DType kType>
__device__ __forceinline__ void vector_levels(const Format& format, const Block& block, int lane, Fragments& pairs) {
#pragma unroll
  for (uint32_t& pair : pairs) pair = 0;
#pragma unroll 1
  for (int step = 0; step < kBlockSteps; ++step) {
#pragma unroll
    for (int i = 0; i < kLanePairs - 4; ++i) pairs[i] = pairs[i + 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane / 4 + i % 2 * 8;
      const int column = step * kStepColumns + i / 2 * 8 + lane % 4 * 2;
      const int bytes =
          (vector_level(format, block, row, column) + 128) | (vector_level(format, block, row, column + 1) + 128) << 16;
      pairs[kLanePairs - 4 + i] = centred_pair<kType, 8>(bytes, 0, 0);
    }
  }
}

template <DType kType>
__device__ __forceinline__ void decode_levels(const Format& format, const Block& block, int lane, Fragments& pairs) {
  if (format.levels == Levels::table) return table_levels<kType>(format, block, lane, pairs);
  if (format.levels == Levels::vector) return vector_levels<kType>(format, block, lane, pairs);
  if (format.levels == Levels::fp8) return fp8_levels<kType>(block, lane, pairs);
  if (format.code_bits == 4) return integer_levels<kType, 4>(block, lane, pairs);
  if (format.code_bits == 8) return integer_levels<kType, 8>(block, lane, pairs);
  if (format.code_bits == 6) return integer_levels<kType, 6>(block, lane, pairs);
  if (format.code_bits == 5) return integer_levels<kType, 5>(block, lane, pairs);
  if (format.code_bits == 3) return integer_levels<kType, 3>(block, lane, pairs);
  integer_levels<kType, 2>(block, lane, pairs);
}

// The four lanes that hold the same two rows each work out the scaling of four steps, and then exchange them.
template <DType kType>
__device__ __forceinline__ void decode_block(const Format& format, const Block& block, int lane, Fragments& pairs) {
  using P = Pairs<kType>;
  const int centre = format.levels == Levels::integer ? 1 << (format.code_bits - 1) : 0;
  const bool has_offsets = format.minimums_at != 0 || format.zeros_at != 0 || format.zero != centre;
  const float unit = format.levels == Levels::fp8 ? 256.0F : 1.0F;
  const int same_steps = (1 << (format.group_shift - 4)) - 1;  // A mask.
  const auto offset_of = [centre](const Scaling& scaling) {
    return fmaf(scaling.multiplier, static_cast<float>(centre - scaling.zero), -scaling.minimum);
  };

  uint32_t own_scales[4] = {};
  uint32_t own_offsets[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if ((i & same_steps) != 0) continue;
    const int column = (lane % 4 * 4 + i) * kStepColumns;
    const Scaling low = scaling_at(format, block, lane / 4, column);
    const Scaling high = scaling_at(format, block, lane / 4 + 8, column);
    own_scales[i] = P::round(low.multiplier * unit, high.multiplier * unit);
    if (has_offsets) own_offsets[i] = P::round(offset_of(low), offset_of(high));
  }

  decode_levels<kType>(format, block, lane, pairs);

  uint32_t scales = 0;
  uint32_t offsets = 0;
#pragma unroll
  for (int step = 0; step < kBlockSteps; ++step) {
    if ((step & same_steps) == 0) {
      scales = __shfl_sync(~0U, own_scales[step % 4], step / 4, 4);
      if (has_offsets) offsets = __shfl_sync(~0U, own_offsets[step % 4], step / 4, 4);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[4 * step + i] = P::scale(pairs[4 * step + i], scales, offsets, i % 2);
  }
}

}  // namespace quire::cuda::gemm
