#pragma once

#include "backend/cuda/attention/stage.cuh"
#include "backend/cuda/chunk.cuh"

// The arithmetic that decode and prefill share, which makes a query's result a function of its position alone.
//
//   tile    128 keys, from a multiple of 128. Scores are chains of mma over ascending columns. Weights are
//           2^(score - the tile's greatest). Their products with the values are chains over ascending keys that start
//           from zero, so that tiles can be computed in any order.
//   result  the tiles, folded in order with Fold.
//
// In mma's layout lane 4g + t of a warp holds rows g (half 0) and g + 8 (half 1), and columns 2t and 2t + 1 of every 8.
// wgmma's is the same, and its chains give the same bits.
namespace quire::cuda {

inline constexpr int kTileSteps = kTileKeys / 16;
inline constexpr int kQuarterKeys = kTileKeys / 4;
inline constexpr float kLowestScore = -1e30F;  // Finite, so that a row with nothing visible folds in as zero.
inline constexpr float kLog2E = 1.44269504F;

// Wider heads are shared between blocks, each of which scores whole keys but weighs only these columns of the values.
template <int kSize>
inline constexpr int kOutColumns = kSize < 128 ? kSize : 128;

// One-byte codes are exact in float16, and quickest to widen to it.
template <DType kCache>
inline constexpr DType kOperandType = kCache == DType::bf16 ? DType::bf16 : DType::f16;

template <DType kType>
__device__ __forceinline__ uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (kType == DType::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

__device__ __forceinline__ uint32_t pack(DType type, float low, float high) {
  return type == DType::bf16 ? pack<DType::bf16>(low, high) : pack<DType::f16>(low, high);
}

// A pair of the other 16-bit type, as kType.
template <DType kType>
__device__ __forceinline__ uint32_t from_other_type(uint32_t pair) {
  constexpr DType kOther = kType == DType::bf16 ? DType::f16 : DType::bf16;
  return pack<kType>(widen_one<kOther>(static_cast<uint16_t>(pair)), widen_one<kOther>(pair >> 16));
}

// Codes 2 * half and 2 * half + 1 of a word, as float16.
template <DType kCache>
__device__ __forceinline__ uint32_t widen_codes(uint32_t word, int half) {
  uint32_t pair;
  if constexpr (kCache == DType::i8) {
    // 0x64 above a byte makes 1024 plus that byte.
    const uint32_t biased = __byte_perm(word ^ 0x80808080, 0x64646464, half == 0 ? 0x4140 : 0x4342);
    asm("sub.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(biased), "r"(0x64806480));
  } else {
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(word >> 16 * half)));
#else
    // The code for NaN reads as 480, which does no harm, since its entry's peak is NaN too.
    const uint32_t high = __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
    const uint32_t small = (high & 0x80008000) | (high & 0x7F007F00) >> 1;
    asm("mul.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(small), "r"(0x5C005C00));
#endif
  }
  return pair;
}

// Where a lane's first or second pair lies in a run of 16 columns of a query or a result. Codes come four to a word.
template <DType kCache>
__device__ __forceinline__ int pair_column(int pair) {
  return kHasPeaks<kCache> ? threadIdx.x % 4 * 4 + pair * 2 : threadIdx.x % 4 * 2 + pair * 8;
}

// One half of mma's left operand for each run of 16 columns. A null `row` gives zeros.
template <DType kCache, int kSteps>
__device__ __forceinline__ void load_query(const AttentionArguments& op, const uint16_t* row, uint2 (&query)[kSteps]) {
  constexpr DType kOperand = kOperandType<kCache>;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const auto pair = [&](int index) {
      const int column = step * 16 + pair_column<kCache>(index);
      return row != nullptr && column < op.cache.head_size ? *reinterpret_cast<const uint32_t*>(row + column) : 0;
    };
    query[step] = {pair(0), pair(1)};
  }
  if (op.query.type == kOperand) return;
#pragma unroll
  for (uint2& pairs : query) pairs = {from_other_type<kOperand>(pairs.x), from_other_type<kOperand>(pairs.y)};
}

__device__ __forceinline__ uint4 operand_of(uint2 upper, uint2 lower) { return {upper.x, lower.x, upper.y, lower.y}; }

__device__ __forceinline__ float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// What turns a score into an exponent of two.
template <DType kCache>
__device__ __forceinline__ float score_factor(const AttentionArguments& op) {
  return kLog2E * (op.soft_cap > 0 ? op.soft_cap : op.scale / CacheLayout{kCache}.code_limit());
}

// A warp's scores for a quarter of a tile, which become its weights.
template <DType kCache>
struct Quarter {
  static constexpr DType kOperand = kOperandType<kCache>;
  static constexpr int kOwn = kQuarterKeys / 4;  // For each lane and half.

  float at[kQuarterKeys / 8][4];

  static __device__ __forceinline__ int key_of(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }
  __device__ __forceinline__ float& of(int half, int i) { return at[i / 2][2 * half + i % 2]; }

  // `keys` is the address of the quarter's first row, and query(step) gives mma's left operand.
  template <int kSize, typename Query>
  __device__ __forceinline__ void score(uint32_t keys, const Query& query) {
    using Keys = Panel<kCache, kSize>;
    *this = {};
#pragma unroll
    for (int cell = 0; cell < Keys::kCells; cell += 4) {
      const uint32_t from = keys + Keys::offset(threadIdx.x % 8, cell % 8 + threadIdx.x % kWarp / 8);
#pragma unroll
      for (int octet = 0; octet < kQuarterKeys / 8; ++octet) {
        uint32_t words[4];
        load_matrices<false>(from + cell / 8 * Keys::kBandBytes + octet * 8 * Keys::kPitch, words);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if constexpr (kHasPeaks<kCache>) {
            mma<kOperand>(at[octet], query(cell + i), widen_codes<kCache>(words[i], 0),
                          widen_codes<kCache>(words[i], 1));
          } else if (i < 2) {
            mma<kOperand>(at[octet], query(cell / 2 + i), words[2 * i], words[2 * i + 1]);
          }
        }
      }
    }
  }

  struct Peaks {
    float at[kOwn];
  };

  static __device__ __forceinline__ Peaks load_peaks(const float* from) {
    Peaks peaks{};
    if constexpr (kHasPeaks<kCache>) {
#pragma unroll
      for (int i = 0; i < kOwn; i += 2) {
        const float2 pair = *reinterpret_cast<const float2*>(from + key_of(i));
        peaks.at[i] = pair.x;
        peaks.at[i + 1] = pair.y;
      }
    }
    return peaks;
  }

  __device__ __forceinline__ void scale(int half, const Peaks& peaks) {
    if constexpr (kHasPeaks<kCache>) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) of(half, i) *= peaks.at[i];
    }
  }

  // Leaves tanh(scaled score / cap).
  __device__ __forceinline__ void cap(int half, const AttentionArguments& op) {
    const float factor = __fdividef(2 * kLog2E / CacheLayout{kCache}.code_limit() * op.scale, op.soft_cap);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) of(half, i) = 1.0F - __fdividef(2.0F, power_of_two(of(half, i) * factor) + 1.0F);
  }

  // The bounds count from the quarter's first key.
  __device__ __forceinline__ void keep_only(int half, int first, int end) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (static_cast<unsigned>(key_of(i) - first) >= static_cast<unsigned>(end - first)) of(half, i) = -INFINITY;
    }
  }

  // Of this lane's.
  __device__ __forceinline__ float greatest(int half) {
    float greatest = of(half, 0);
#pragma unroll
    for (int i = 1; i < kOwn; ++i) greatest = fmaxf(greatest, of(half, i));
    return greatest;
  }

  // Returns the sum of this lane's weights.
  __device__ __forceinline__ float weigh(int half, float factor, float greatest) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      of(half, i) = power_of_two(fmaf(of(half, i), factor, -greatest));
      sum = i == 0 ? of(half, i) : sum + of(half, i);
    }
    return sum;
  }

  // One half of mma's left operand for the first or the second 16 keys.
  __device__ __forceinline__ uint2 operand(int half, int step) {
    return {pack<kOperand>(of(half, 4 * step), of(half, 4 * step + 1)),
            pack<kOperand>(of(half, 4 * step + 2), of(half, 4 * step + 3))};
  }
};

// These two finish what each lane found for the four quarters.
__device__ __forceinline__ float tile_greatest(float4 own, float factor) {
  return fmaxf(reduce_lanes<4>(fmaxf(fmaxf(own.x, own.y), fmaxf(own.z, own.w)), Greatest{}) * factor, kLowestScore);
}

__device__ __forceinline__ float tile_sum(float4 own) {
  return reduce_lanes<4>((own.x + own.y) + (own.z + own.w), Sum{});
}

// A tile's weighted values in the `run`th 16 columns of a panel: products[pair][2 * half + i] is that of column
// pair_column(pair) + i.
template <DType kCache, int kColumns>
__device__ __forceinline__ void weigh_values(const uint4 (&weights)[kTileSteps], uint32_t values, int run,
                                             float (&products)[2][4]) {
  using Values = Panel<kCache, kColumns>;
  constexpr DType kOperand = kOperandType<kCache>;
  const unsigned lane = threadIdx.x % kWarp;
  float sums[2][4] = {};
  uint32_t words[4];
  if constexpr (kHasPeaks<kCache>) {
#pragma unroll
    for (int step = 0; step < kTileSteps; step += 2) {
      load_matrices<true>(values + Values::offset(lane, run) + step * 16 * Values::kPitch, words);
#pragma unroll
      for (uint32_t& word : words) word = __byte_perm(word, 0, 0x3120);  // Two keys' even column, then their odd one.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        mma<kOperand>(sums[i % 2], weights[step + i / 2], widen_codes<kCache>(words[i / 2 * 2], i % 2),
                      widen_codes<kCache>(words[i / 2 * 2 + 1], i % 2));
      }
    }
  } else {
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_matrices<true>(values + Values::offset(lane % 16, 2 * run + lane / 16) + step * 16 * Values::kPitch, words);
      mma<kOperand>(sums[0], weights[step], words[0], words[1]);
      mma<kOperand>(sums[1], weights[step], words[2], words[3]);
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    products[i / 4][i % 4] = kHasPeaks<kCache> ? sums[i % 2][i % 4 / 2 * 2 + i / 4] : sums[i / 4][i % 4];
  }
}

struct Normaliser {
  float greatest = kLowestScore;
  float sum = 0;
};

// Folds `tile` into `total`, and then does likewise for any of their weighted values.
class Fold {
 public:
  Fold() = default;
  __device__ __forceinline__ Fold(Normaliser& total, const Normaliser& tile) {
    const float greatest = fmaxf(total.greatest, tile.greatest);
    decay_ = power_of_two(total.greatest - greatest);
    weight_ = power_of_two(tile.greatest - greatest);
    total = {greatest, (*this)(total.sum, tile.sum)};
  }

  __device__ __forceinline__ float operator()(float so_far, float tile) const {
    return fmaf(tile, weight_, so_far * decay_);
  }

 private:
  float decay_;
  float weight_;
};

// A Fold's two factors, for kernels that apply them at different times or pass them between lanes.
struct FoldFactors {
  float decay = 1;
  float weight = 0;

  static __device__ __forceinline__ FoldFactors of(const Fold& fold) { return {fold(1, 0), fold(0, 1)}; }
  __device__ __forceinline__ float add(float decayed, float tile) const { return fmaf(tile, weight, decayed); }
  __device__ __forceinline__ float operator()(float so_far, float tile) const { return add(so_far * decay, tile); }
};

// Turns two weighted values of a head into results.
class Finish {
 public:
  __device__ __forceinline__ Finish(const AttentionArguments& op, int head, const Normaliser& total)
      : type_(op.out.type) {
    const float sink = op.sinks == nullptr ? 0.0F : power_of_two(fmaf(op.sinks[head], kLog2E, -total.greatest));
    factor_ = __fdividef(1.0F, (total.sum + sink) * op.cache.code_limit());
  }

  // Adding zero makes a zero positive, whatever hidden tiles were folded into it.
  __device__ __forceinline__ uint32_t operator()(float low, float high) const {
    return pack(type_, fmaf(low, factor_, 0.0F), fmaf(high, factor_, 0.0F));
  }

 private:
  DType type_;
  float factor_;
};

__device__ __forceinline__ uint16_t* head_in(const AttentionArguments& op, const Matrix& matrix, int row, int head) {
  return static_cast<uint16_t*>(matrix.data) + static_cast<size_t>(row) * matrix.stride + head * op.cache.head_size;
}

// Calls body(TypeTag, integral_constant) with the cache's type and the least kernel size that holds a head.
template <typename Body>
void with_tile_shape(const CacheLayout& cache, const Body& body) {
  with_type<DType::bf16, DType::f16, DType::f8_e4m3, DType::i8>(cache.type, [&](auto type) {
    if (cache.head_size <= 64) return body(type, std::integral_constant<int, 64>{});
    if (cache.head_size <= 128) return body(type, std::integral_constant<int, 128>{});
    body(type, std::integral_constant<int, kMaxTensorHeadSize>{});
  });
}

}  // namespace quire::cuda
