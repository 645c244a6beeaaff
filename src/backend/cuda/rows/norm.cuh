#pragma once

#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/rows/rows.h"

namespace quire::cuda {

// A thread's part in normalising one group of a row. The group has a block of norm_threads() to itself, or a team of
// lanes if `kNarrow`. It reads only weights until normalise().
template <DType kType, bool kNarrow = false>
class RowNorm {
 public:
  using Chunks = Chunk<kType>[kNormChunks];

  __device__ __forceinline__ RowNorm(const NormArguments& op, int row, int group = 0)
      : op_(op), row_(row), group_(group), width_(group < op.groups ? op.width : 0) {
#pragma unroll
    for (int c = 0; c < kNormChunks; ++c) weights_[c] = constants(op.weight, c);
  }

  static __device__ __forceinline__ int column(int chunk) {
    return (kNarrow ? chunk * kNormTeam + threadIdx.x % kNormTeam : chunk * blockDim.x + threadIdx.x) * kChunk;
  }

  // An absent matrix gives zeros.
  __device__ __forceinline__ void read(const Matrix& matrix, Chunks& chunks) const {
#pragma unroll
    for (int c = 0; c < kNormChunks; ++c) chunks[c] = load<kType>(own(matrix), row_, column(c));
  }

  __device__ __forceinline__ void write(const Matrix& matrix, const Chunks& chunks) const {
#pragma unroll
    for (int c = 0; c < kNormChunks; ++c) store(own(matrix), row_, column(c), chunks[c]);
  }

  static __device__ __forceinline__ void add(Chunks& values, const Chunks& addends) {
#pragma unroll
    for (int c = 0; c < kNormChunks; ++c) {
      values[c] = Chunk<kType>::of([&](int i) { return values[c][i] + addends[c][i]; });
    }
  }

  __device__ __forceinline__ void normalise(Chunks& values) const {
    const auto mean_of = [&](auto term) {
      float sum = 0;
#pragma unroll
      for (int c = 0; c < kNormChunks; ++c) {
#pragma unroll
        for (int i = 0; i < kChunk; ++i) sum += column(c) + i < width_ ? term(values[c][i]) : 0.0F;
      }
      return (kNarrow ? reduce_lanes<kNormTeam>(sum, Sum{}) : reduce_block(sum, Sum{})) / static_cast<float>(op_.width);
    };
    const float mean = op_.centres ? mean_of([](float x) { return x; }) : 0.0F;
    const float scale = rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + op_.epsilon);
#pragma unroll
    for (int c = 0; c < kNormChunks; ++c) {
      const auto bias = op_.bias == nullptr ? Floats{} : constants(op_.bias, c);
      values[c] = Chunk<kType>::of([&](int i) {
        return fmaf((values[c][i] - mean) * scale, op_.weight == nullptr ? 1.0F : weights_[c][i], bias[i]);
      });
    }
  }

  // The whole op, which leaves its results in `values` too. Of blocks that repeat one row, only one `writes`.
  __device__ __forceinline__ void run(Chunks& values, bool writes = true) const {
    Chunks addends;
    read(op_.in, values);
    read(op_.addend, addends);
    if (op_.addend.data != nullptr) {
      add(values, addends);
      if (writes) write(op_.sum, values);
    }
    normalise(values);
    if (writes) write(op_.out, values);
  }

 private:
  __device__ __forceinline__ Matrix own(const Matrix& matrix) const {
    return run_of(matrix, group_, op_.width, matrix.data == nullptr ? 0 : width_);
  }

  __device__ __forceinline__ Floats constants(const float* from, int chunk) const {
    return Floats::load(from, group_ * op_.width + column(chunk), from == nullptr ? 0 : width_ - column(chunk));
  }

  const NormArguments& op_;
  int row_;
  int group_;
  int width_;
  Floats weights_[kNormChunks];
};

}  // namespace quire::cuda
