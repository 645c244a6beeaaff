#pragma once

#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/formats/fields.h"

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
  // The low bits of a number in which centred_pair() can take a code, and what it divides the level by.
  static constexpr int kCodeRoom = kHalf ? 10 : 8;
  static constexpr int kLevelShift = kHalf ? 0 : 6;

  static __device__ __forceinline__ Pair of(uint32_t bits) { return reinterpret_cast<const Pair&>(bits); }
  static __device__ __forceinline__ uint32_t subtract(uint32_t a, uint32_t b) {
    return bits_of_pair(__hsub2(of(a), of(b)));
  }
  static __device__ __forceinline__ uint32_t multiply_add(uint32_t a, uint32_t b, uint32_t c) {
    return bits_of_pair(__hfma2(of(a), of(b), of(c)));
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

// The centred codes at bit `first` of each half of `word`, which run on into `next`, over 2^kLevelShift.
//
// In float16 a code is put in the mantissa of a float whose unit it then is, and the rest of that float is subtracted.
// bfloat16's mantissa is too short for that, but any byte n is the tiny number n * 2^-133, which one FMA scales up and
// centres exactly. So both types take the same instructions.
template <DType kType, int kBits>
__device__ __forceinline__ uint32_t centred_pair(uint32_t word, uint32_t next, int first) {
  using P = Pairs<kType>;
  const int place = first % 8 + kBits <= P::kCodeRoom && first + kBits <= 16 ? first % 8 : 0;
  const int here = first + kBits <= 16 ? kBits : 16 - first;
  const uint32_t magic = P::kHalf ? twice((P::kBias + P::kMantissa - place) << P::kMantissa) : 0;
  uint32_t pair = 0;
  if constexpr (kBits == 8) {
    pair = __byte_perm(word, magic >> 8, 0x4240 + first / 8 * 0x101);
  } else {
    pair = and_or(word >> (first - place), twice(((1U << here) - 1) << place), magic);
    if (here < kBits) pair = and_or(next << here, twice((1U << kBits) - (1U << here)), pair);
  }
  if constexpr (P::kHalf) return P::subtract(pair, magic | twice(1U << (kBits - 1 + place)));
  const auto power = [](int exponent) { return twice((P::kBias + exponent) << P::kMantissa); };
  return P::multiply_add(pair, power(133 - P::kLevelShift - place), power(kBits - 1 - P::kLevelShift) | twice(0x8000));
}

// A lane's codes, 16 bytes at a time from `first` to `end`. A spare word follows them.
template <int kWords>
__device__ __forceinline__ void read_words(const Block& block, int lane, uint32_t (&words)[kWords], int first = 0,
                                           int end = kWords / 4) {
#pragma unroll
  for (int i = first; i < end; ++i) {
    const uint4 vector = read_at<uint4>(block.codes, i * 32 + lane);
    memcpy(&words[4 * i], &vector, sizeof vector);
  }
  words[kWords - 1] = 0;
}

template <DType kType, int kBits, int kCount>
__device__ __forceinline__ void centred_pairs(const uint32_t* words, uint32_t (&pairs)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    pairs[i] = centred_pair<kType, kBits>(words[i * kBits / 16], words[i * kBits / 16 + 1], i * kBits % 16);
  }
}

template <DType kType, int kBits>
__device__ __forceinline__ void integer_levels(const Block& block, int lane, Fragments& pairs) {
  uint32_t words[4 * kBits + 1];
  read_words(block, lane, words);
  centred_pairs<kType, kBits>(words, pairs);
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
  read_words(block, lane, words);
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
template <DType kType, int kCount>
__device__ __forceinline__ void fp8_pairs(const uint32_t* words, uint32_t (&pairs)[kCount]) {
  using P = Pairs<kType>;
  constexpr int kShift = 11 - P::kMantissa;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const uint32_t top = i % 2 == 0 ? words[i / 2] << 8 : words[i / 2];
    pairs[i] = and_or(top >> kShift, twice(0x7F00 >> kShift), top & twice(0x8000));
    if constexpr (!P::kHalf) pairs[i] = P::scale(pairs[i], (P::kBias + 112) << P::kMantissa, 0, 0);
  }
}

template <DType kType>
__device__ __forceinline__ void fp8_levels(const Block& block, int lane, Fragments& pairs) {
  uint32_t words[33];
  read_words(block, lane, words);
  fp8_pairs<kType>(words, pairs);
}

// The levels of some of a fixed format's steps.
template <DType kType, typename Source, int kCount>
__device__ __forceinline__ void fixed_levels(const uint32_t* words, uint32_t (&pairs)[kCount]) {
  if constexpr (Source::kLevels == Levels::fp8) {
    fp8_pairs<kType>(words, pairs);
  } else {
    centred_pairs<kType, Source::kCodeBits>(words, pairs);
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

// The scaling of a lane's two rows across a block. The four lanes that hold the same rows each work out that of four
// steps, and then exchange them.
template <DType kType>
class BlockScales {
 public:
  __device__ __forceinline__ BlockScales(const Format& format, const Block& block, int lane) {
    if (format.subscales_at != 0 && format.record_shift == 8 && format.group_shift <= 6) {
      const TwoLevels rows[] = {{format, block, lane, 0}, {format, block, lane, 1}};
      fill(format, [&](int half, int step) { return rows[half].at(format, step >> (format.group_shift - 4)); });
    } else {
      fill(format, [&](int half, int step) {
        return scaling_at(format, block, lane / 4 + half * 8, (lane % 4 * 4 + step) * kStepColumns);
      });
    }
  }

  // Scales the levels of the steps from `first` on. Calls come in the order of their steps.
  template <int kCount>
  __device__ __forceinline__ void apply(const Format& format, int first, uint32_t (&pairs)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int step = first + i / 4;
      if (i % 4 == 0 && starts_group(format, step)) {
        scales_ = __shfl_sync(~0U, own_scales_[step % 4], step / 4, 4);
        if (has_offsets(format)) offsets_ = __shfl_sync(~0U, own_offsets_[step % 4], step / 4, 4);
      }
      pairs[i] = P::scale(pairs[i], scales_, offsets_, i % 2);
    }
  }

 private:
  using P = Pairs<kType>;

  // scaling_at() for a block that is one record with subscales, reading each of a row's fields once.
  struct TwoLevels {
    __device__ __forceinline__ TwoLevels(const Format& format, const Block& block, int lane, int half)
        : outer(record_scaling(format, block, lane / 4 + half * 8, block.scales)) {
      const int bits = format.subscale_bits << (6 - format.group_shift);
      const auto read = [&](int at) {
        const std::byte* field = block.scales + at + half * 4 * bits;
        return bits == 32 ? read_at<uint32_t>(field, lane) : read_bits(field, lane * bits, bits);
      };
      subscales = read(format.subscales_at);
      subminimums = format.subminimums_at != 0 ? read(format.subminimums_at) : 0;
    }

    __device__ __forceinline__ Scaling at(const Format& format, int group) const {
      const auto field = [&](uint32_t all) {
        return static_cast<int>(all >> group * format.subscale_bits & ((1U << format.subscale_bits) - 1));
      };
      return with_subscales(format, outer, field(subscales), field(subminimums));
    }

    Scaling outer;
    uint32_t subscales;
    uint32_t subminimums;
  };

  static __device__ __forceinline__ int centre(const Format& format) {
    return format.levels == Levels::integer ? 1 << (format.code_bits - 1) : 0;
  }
  static __device__ __forceinline__ bool has_offsets(const Format& format) {
    return format.minimums_at != 0 || format.zeros_at != 0 || format.zero != centre(format);
  }
  static __device__ __forceinline__ bool starts_group(const Format& format, int step) {
    return (step & ((1 << (format.group_shift - 4)) - 1)) == 0;
  }

  __device__ __forceinline__ void fill(const Format& format, auto scaling_of) {
    const float unit = format.levels == Levels::fp8 ? 256.0F : 1 << P::kLevelShift;
    const auto offset_of = [&format](const Scaling& scaling) {
      return fmaf(scaling.multiplier, static_cast<float>(centre(format) - scaling.zero), -scaling.minimum);
    };
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      if (!starts_group(format, step)) continue;
      const Scaling low = scaling_of(0, step);
      const Scaling high = scaling_of(1, step);
      own_scales_[step] = P::round(low.multiplier * unit, high.multiplier * unit);
      if (has_offsets(format)) own_offsets_[step] = P::round(offset_of(low), offset_of(high));
    }
  }

  uint32_t own_scales_[4] = {};
  uint32_t own_offsets_[4] = {};
  uint32_t scales_ = 0;
  uint32_t offsets_ = 0;
};

template <DType kType>
__device__ __forceinline__ void decode_block(const Format& format, const Block& block, int lane, Fragments& pairs) {
  BlockScales<kType> scales(format, block, lane);
  decode_levels<kType>(format, block, lane, pairs);
  scales.apply(format, 0, pairs);
}

// Keeps the decoding of `pairs` ahead of this point.
template <int kCount>
__device__ __forceinline__ void pin(uint32_t (&pairs)[kCount]) {
#pragma unroll
  for (uint32_t& pair : pairs) asm volatile("" : "+r"(pair));
}

}  // namespace quire::cuda::gemm
