#pragma once

#include "backend/cuda/gemm/rings/hopper.cuh"
#include "backend/cuda/latent/arithmetic.cuh"

// Bands of 64 rows by 64 columns in shared memory, and sm_90a's instructions that fill and multiply them.
namespace quire::cuda {

inline constexpr int kBandRows = 64;
inline constexpr int kBandRowBytes = 128;
inline constexpr int kBandSteps = 4;  // Runs of 16 rows, or of 16 columns.
inline constexpr int kBandBytes = kBandRows * kBandRowBytes;
inline constexpr int kBoxBytes = kBandBytes / kBandSteps;  // One copy: a band's part of a page or of a bundle.

// A row's 16-byte cells are swizzled, as the copy engine leaves them and wgmma expects them.
struct alignas(1024) Band {
  uint4 cells[kBandRows][kBandRowBytes / sizeof(uint4)];
};

// Copies the `band`th 64 columns of 16 rows of the `index`th matrix, to the same place in kBlocks blocks of a cluster.
template <int kBlocks>
__device__ __forceinline__ void copy_rows(uint32_t to, const CUtensorMap& map, int band, int first_row, int index,
                                          uint32_t barrier) {
  const int word = band * kBandRowBytes / 8;
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
            "r"(to),
        "l"(&map), "r"(word), "r"(first_row), "r"(index), "r"(barrier)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(&map), "r"(word), "r"(first_row), "r"(index), "r"(barrier), "h"(uint16_t{(1 << kBlocks) - 1})
        : "memory");
  }
}

// Lets wgmma and the copy engine see this thread's stores to shared memory.
__device__ __forceinline__ void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Stores a warpgroup's left operands for four steps as a band.
__device__ __forceinline__ void store_band(Band& band, const uint4 (&operands)[kBandSteps]) {
  const unsigned lane = threadIdx.x % kWarp;
  const unsigned row = threadIdx.x / kWarp % 4 * 16 + lane % 16;
  const uint32_t first = shared_address(&band.cells[row][lane / 16 ^ lane % 8]);
#pragma unroll
  for (int step = 0; step < kBandSteps; ++step) {
    const uint4& words = operands[step];
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(first ^ step * 32),
                 "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
  }
  publish_stores();
}

// A place in a run of bands, as wgmma's operand. Where rows are summed over, the columns go on in the next band.
struct BandOperand {
  uint32_t low;

  static __device__ __forceinline__ BandOperand at(const Band* bands) {
    return {(shared_address(bands) & 0x3FFFF) / 16 | kBandBytes / 16 << 16};
  }
  __device__ __forceinline__ BandOperand plus(int bytes) const { return {low + bytes / 16}; }
  __device__ __forceinline__ BandOperand column_step(int step) const {
    return plus(step / kBandSteps * kBandBytes + step % kBandSteps * 32);
  }
  __device__ __forceinline__ BandOperand row_step(int step) const { return plus(step * kBoxBytes); }
  __device__ __forceinline__ uint64_t descriptor() const { return gemm::SharedOperand{low}.descriptor(); }
};

// One step of 64 queries by 64 keys. Unless it `adds`, it starts the sums from zero.
template <DType kType>
__device__ __forceinline__ void start_scores(float (&sums)[32], BandOperand queries, BandOperand keys, bool adds) {
#define QUIRE_STEP(add) \
  QUIRE_TYPED_WGMMA(64, 32, "%32, %33, " add ", 1, 1, 0, 0;", "l"(queries.descriptor()), "l"(keys.descriptor()))
  if (adds) {
    QUIRE_STEP("1")
  } else {
    QUIRE_STEP("0")
  }
#undef QUIRE_STEP
}

// One step of 64 rows of weights by 128 columns of values, with the weights in registers or in a band.
template <DType kType>
__device__ __forceinline__ void start_values(float (&sums)[64], const uint4& weights, BandOperand values, bool adds) {
#define QUIRE_STEP(add)                                                                                      \
  QUIRE_TYPED_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, " add ", 1, 1, 1;", "r"(weights.x), "r"(weights.y), \
                    "r"(weights.z), "r"(weights.w), "l"(values.descriptor()))
  if (adds) {
    QUIRE_STEP("1")
  } else {
    QUIRE_STEP("0")
  }
#undef QUIRE_STEP
}

template <DType kType>
__device__ __forceinline__ void start_values(float (&sums)[64], BandOperand weights, BandOperand values, bool adds) {
#define QUIRE_STEP(add) \
  QUIRE_TYPED_WGMMA(128, 64, "%64, %65, " add ", 1, 1, 0, 1;", "l"(weights.descriptor()), "l"(values.descriptor()))
  if (adds) {
    QUIRE_STEP("1")
  } else {
    QUIRE_STEP("0")
  }
#undef QUIRE_STEP
}

}  // namespace quire::cuda
