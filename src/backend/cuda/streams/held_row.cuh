#pragma once

#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/streams/streams.h"

namespace quire::cuda {

inline constexpr int kHeldChunks = 2;  // For each thread.
inline constexpr int kMaxHoldingThreads = kMaxStreamWidth / (kHeldChunks * kChunk);

inline unsigned threads_to_hold(int width) {
  constexpr int kPerWarp = kWarp * kHeldChunks * kChunk;
  return (width + kPerWarp - 1) / kPerWarp * kWarp;
}

// A row that a block holds in its registers. Columns past the row's width are zero.
template <DType kType>
struct HeldRow {
  Chunk<kType> chunks[kHeldChunks];

  static __device__ __forceinline__ int column(int chunk) { return (chunk * blockDim.x + threadIdx.x) * kChunk; }

  static __device__ __forceinline__ HeldRow load(const void* base, size_t first, int width) {
    HeldRow row;
#pragma unroll
    for (int c = 0; c < kHeldChunks; ++c)
      row.chunks[c] = Chunk<kType>::load(base, first + column(c), width - column(c));
    return row;
  }
  static __device__ __forceinline__ HeldRow load(const Matrix& matrix, size_t row) {
    return load(matrix.data, row * matrix.stride, matrix.width);
  }

  // number(chunk, i) gives each of this thread's.
  template <typename Number>
  static __device__ __forceinline__ HeldRow of(Number number) {
    HeldRow row;
#pragma unroll
    for (int c = 0; c < kHeldChunks; ++c) row.chunks[c] = Chunk<kType>::of([&](int i) { return number(c, i); });
    return row;
  }

  __device__ __forceinline__ void store(const Matrix& matrix, size_t row) const {
#pragma unroll
    for (int c = 0; c < kHeldChunks; ++c) cuda::store(matrix, row, column(c), chunks[c]);
  }

  // This thread's share of the dot product.
  template <DType kOther>
  __device__ __forceinline__ float dot(const HeldRow<kOther>& other) const {
    float sum = 0;
#pragma unroll
    for (int c = 0; c < kHeldChunks; ++c) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sum = fmaf(chunks[c][i], other.chunks[c][i], sum);
    }
    return sum;
  }
};

using HeldFloats = HeldRow<DType::f32>;

template <DType kType>
__device__ __forceinline__ void add_scaled(HeldFloats& sum, float factor, const HeldRow<kType>& row) {
  sum = HeldFloats::of([&](int c, int i) { return fmaf(factor, row.chunks[c][i], sum.chunks[c][i]); });
}

// Writes the RMS norm of `sum`, times `norm`. The whole block calls it.
template <DType kType>
__device__ __forceinline__ void store_normed(const HeldFloats& sum, const HeldFloats& norm, float epsilon,
                                             const Matrix& out, size_t row) {
  const float scale = rsqrtf(reduce_block(sum.dot(sum), Sum{}) / static_cast<float>(out.width) + epsilon);
  HeldRow<kType>::of([&](int c, int i) { return sum.chunks[c][i] * scale * norm.chunks[c][i]; }).store(out, row);
}

}  // namespace quire::cuda
