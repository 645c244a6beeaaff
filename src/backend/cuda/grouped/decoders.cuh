#pragma once

#include "backend/cuda/gemm/rings/rings.cuh"
#include "checkpoint/encodings/encodings.h"

// The formats that Hopper's grouped kernel reads, each fixed at compile time. They give the very bfloat16 numbers that
// gemm/formats/fragments.cuh defines, in fewer instructions.
//
// A stage of the kernel's ring holds some slabs of 64 columns, at most kMostSlabs. A tile's part of it is kCodeBytes
// for each slab, and scale_bytes(slabs) of its records from scales_at(column) on.
//
// A Decoder is made from that part and the stage's first column. decode<kUsual>(half, pairs) gives the A operands of
// one of the stage's half slabs, and may take a shorter way if is_usual(), which is the same for the whole warp.
namespace quire::cuda::grouped {

inline constexpr int kHalfSlabPairs = 8;  // Two steps.
using HalfSlab = uint32_t[kHalfSlabPairs];
using Bf16Pairs = gemm::Pairs<DType::bf16>;

constexpr uint32_t bf16_power(int exponent) { return (Bf16Pairs::kBias + exponent) << Bf16Pairs::kMantissa; }

// Both of `pair` times the low half of `factor`.
__device__ __forceinline__ uint32_t times(uint32_t pair, uint32_t factor) {
  return Bf16Pairs::scale(pair, factor, 0, 0);
}

// Tensor cores read these from shared memory themselves.
struct DenseBf16 {
  static constexpr bool kDense = true;
  static constexpr int kCodeBytes = gemm::kTileRows * gemm::kSlabRowBytes;
  static constexpr int kMostSlabs = 1;

  static gemm::Format format() { return gemm::dense_format(DType::bf16); }
  static constexpr int scale_bytes(int /*slabs*/) { return 0; }
};

struct Mxfp4 {
  static constexpr bool kDense = false;
  static constexpr int kCodeBytes = gemm::kWarpBytes;
  static constexpr int kMostSlabs = 4;
  static constexpr int kRecordColumns = 32;  // A record is one exponent byte for each row.

  static gemm::Format format() { return gemm::quantised_format(encodings::mxfp4()); }
  static constexpr int scales_at(int column) { return column / kRecordColumns * gemm::kTileRows; }
  static constexpr int scale_bytes(int slabs) { return scales_at(slabs * gemm::kSlabColumns); }

  template <int kSlabs>
  class Decoder {
   public:
    __device__ __forceinline__ Decoder(const gemm::Block& block, int /*column*/, unsigned lane) {
      gemm::read_words(block, lane, words_);
#pragma unroll
      for (int i = 0; i < 4 * kSlabs; ++i) exponents_[i] = gemm::read_at<uint8_t>(block.scales + lane / 4, i * 8);
      const auto four_exponents = gemm::read_at<uint32_t>(block.scales, lane % (8 * kSlabs));
      is_usual_ = __all_sync(~0U, (four_exponents & 0x80808080) == 0);
    }

    // No scale is above 1.
    __device__ __forceinline__ bool is_usual() const { return is_usual_; }

    // With its sign at the top and its other bits around the exponent's lowest, a code is its value over 2^126. One
    // multiplication copies it to both places. A usual scale has room for that power. Others are split into the
    // general decoder's two factors, and so become infinite just where they do there.
    template <bool kUsual>
    __device__ __forceinline__ void decode(int half, HalfSlab& pairs) const {
#pragma unroll
      for (int i = 0; i < kHalfSlabPairs; ++i) {
        const int place = i % 2 * 4;
        const uint32_t codes = words_[2 * half + i / 4] >> i % 4 / 2 * 8 & gemm::twice(0xF << place);
        const uint32_t tiny = codes * (0x1040 >> place) & gemm::twice(0x81C0);
        const uint32_t exponent = exponents_[2 * half + i % 2] << Bf16Pairs::kMantissa;
        pairs[i] = kUsual ? times(tiny, exponent + bf16_power(-1))
                          : times(times(tiny, bf16_power(121)), min(exponent + bf16_power(-122), bf16_power(128)));
      }
    }

   private:
    uint32_t words_[4 * kSlabs + 1];
    uint32_t exponents_[4 * kSlabs];  // For each record, this lane's two rows'.
    bool is_usual_;
  };
};

// One scale for 128 columns and a multiple of 8 rows.
struct BlockFp8 {
  static constexpr bool kDense = false;
  static constexpr int kCodeBytes = 2 * gemm::kWarpBytes;
  static constexpr int kMostSlabs = 2;
  static constexpr int kRecordColumns = 128;  // A record is one float for each half of the tile.

  static gemm::Format format() {
    return gemm::quantised_format(encodings::fp8(ActivationScheme::unquantized, kRecordColumns), true);
  }
  // The copy engine takes no less than two records.
  static constexpr int scales_at(int column) { return column / (2 * kRecordColumns) * 16; }
  static constexpr int scale_bytes(int /*slabs*/) { return 16; }

  template <int kSlabs>
  class Decoder {
   public:
    __device__ __forceinline__ Decoder(const gemm::Block& block, int column, unsigned lane) {
      gemm::read_words(block, lane, words_);
      const auto record = gemm::read_at<float2>(block.scales, (column & kRecordColumns) / kRecordColumns);
      scales_ = Bf16Pairs::round(record.x * 256.0F, record.y * 256.0F);
    }

    static constexpr bool is_usual() { return true; }

    // The first product is 1/256 of the level.
    template <bool kUsual>
    __device__ __forceinline__ void decode(int half, HalfSlab& pairs) const {
#pragma unroll
      for (int i = 0; i < kHalfSlabPairs; ++i) {
        const uint32_t word = words_[4 * half + i / 2];
        const uint32_t signs = (i % 2 == 0 ? word << 8 : word) & gemm::twice(0x8000);
        const uint32_t tiny = gemm::and_or(i % 2 == 0 ? word << 4 : word >> 4, gemm::twice(0x07F0), signs);
        pairs[i] = Bf16Pairs::scale(times(tiny, bf16_power(112)), scales_, 0, i % 2);
      }
    }

   private:
    uint32_t words_[8 * kSlabs + 1];
    uint32_t scales_;
  };
};

}  // namespace quire::cuda::grouped
