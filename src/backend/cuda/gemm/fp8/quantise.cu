#include <cuda_fp8.h>

#include <algorithm>

#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/fp8/quantise.h"
#include "backend/cuda/rows/norm.cuh"

// A block takes a token.
namespace quire::cuda::gemm {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kHeldChunks = kMaxGatedQuantiseWidth / kChunk / kMaxThreads;

int threads_for(int width) { return std::min(divide_up(width, kHeldChunks * kChunk * kWarp) * kWarp, kMaxThreads); }

// As in RowNorm.
__device__ __forceinline__ int column_of(int chunk) { return (chunk * blockDim.x + threadIdx.x) * kChunk; }

// A thread shows it all of its chunks, and then stores them.
class Quantiser {
 public:
  __device__ __forceinline__ explicit Quantiser(const QuantisedRows& to) : to_(to) {}

  template <DType kType, int kCount>
  __device__ __forceinline__ void see(const Chunk<kType> (&chunks)[kCount], int first = 0) {
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
      if (column_of(first + c) >= to_.codes.width) continue;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) greatest_ = fmaxf(greatest_, fabsf(chunks[c][i]));
    }
  }

  __device__ __forceinline__ void choose_scale() {
    greatest_ = reduce_block(greatest_, Greatest{});
    if (threadIdx.x == 0) to_.scales[blockIdx.x] = greatest_ / kMaxE4m3;
  }

  template <DType kType, int kCount>
  __device__ __forceinline__ void store(const Chunk<kType> (&chunks)[kCount], int first = 0) const {
    const float inverse = kMaxE4m3 / greatest_;
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
      const auto code = [&](int i) { return chunks[c][i] * inverse; };
      const auto word = [&](int i) {
        return __nv_fp8x4_e4m3(float4{code(i), code(i + 1), code(i + 2), code(i + 3)}).__x;
      };
      const int column = column_of(first + c);
      if (column < to_.codes.width)
        *reinterpret_cast<uint2*>(row_of(to_.codes, blockIdx.x) + column) = {word(0), word(4)};
    }
  }

  template <DType kType, int kCount>
  __device__ __forceinline__ void take_all(const Chunk<kType> (&chunks)[kCount]) {
    see(chunks);
    choose_scale();
    store(chunks);
  }

 private:
  const QuantisedRows& to_;
  float greatest_ = 1e-20F;  // Keeps the scale of a row of zeros invertible.
};

// The row starts on 16 bytes. A column past its end gives the first chunk.
template <DType kType>
__device__ __forceinline__ Chunk<kType> chunk_at(const Matrix& from, int column) {
  return reinterpret_cast<const Chunk<kType>*>(row_of(from, blockIdx.x))[column < from.width ? column / kChunk : 0];
}

template <DType kType>
__global__ void __launch_bounds__(kMaxThreads) quantise(Matrix from, const __grid_constant__ QuantisedRows to) {
  allow_next_kernel();
  wait_for_inputs();
  Quantiser quantiser(to);
  Chunk<kType> chunks[kHeldChunks];
  const auto read = [&](int first) {
#pragma unroll
    for (int c = 0; c < kHeldChunks; ++c) chunks[c] = chunk_at<kType>(from, column_of(first + c));
  };
  // The first chunks are seen last, and so stay in registers.
  const int last = (from.width - 1) / kMaxGatedQuantiseWidth * kHeldChunks;
  for (int first = last; first >= 0; first -= kHeldChunks) {
    read(first);
    quantiser.see(chunks, first);
  }
  quantiser.choose_scale();
  for (int first = 0; first <= last; first += kHeldChunks) {
    if (first > 0) read(first);
    quantiser.store(chunks, first);
  }
}

template <DType kType>
__global__ void __launch_bounds__(norm_threads(kMaxNormWidth))
    norm_and_quantise(const __grid_constant__ NormArguments op, const __grid_constant__ QuantisedRows to) {
  allow_next_kernel();
  const RowNorm<kType> norm(op, blockIdx.x);
  wait_for_inputs();
  Chunk<kType> values[kNormChunks];
  norm.run(values);
  Quantiser(to).take_all(values);
}

template <DType kType>
__global__ void __launch_bounds__(kMaxThreads)
    gate_and_quantise(Matrix sums, Activation activation, const __grid_constant__ QuantisedRows to) {
  allow_next_kernel();
  wait_for_inputs();
  Chunk<kType> gates[kHeldChunks];
  Chunk<kType> ups[kHeldChunks];
#pragma unroll
  for (int c = 0; c < kHeldChunks; ++c) {
    gates[c] = chunk_at<kType>(sums, 2 * column_of(c));
    ups[c] = chunk_at<kType>(sums, 2 * column_of(c) + kChunk);
  }
#pragma unroll
  for (int c = 0; c < kHeldChunks; ++c) {
    gates[c] = Chunk<kType>::of([&](int i) { return activate(activation, gates[c][i]) * ups[c][i]; });
  }
  Quantiser(to).take_all(gates);
}

}  // namespace

void launch_quantise(const Queue& queue, const Matrix& from, int tokens, const QuantisedRows& to) {
  launch(queue, from.type == DType::f16 ? quantise<DType::f16> : quantise<DType::bf16>,
         {dim3(tokens), dim3(threads_for(from.width))}, from, to);
}

void launch_norm_and_quantise(const Queue& queue, const NormArguments& norm, int tokens, const QuantisedRows& to) {
  launch(queue, norm.in.type == DType::f16 ? norm_and_quantise<DType::f16> : norm_and_quantise<DType::bf16>,
         {dim3(tokens), dim3(norm_threads(norm.width))}, norm, to);
}

void launch_gate_and_quantise(const Queue& queue, const Matrix& sums, int tokens, const Epilogue& epilogue,
                              const QuantisedRows& to) {
  launch(queue, sums.type == DType::f16 ? gate_and_quantise<DType::f16> : gate_and_quantise<DType::bf16>,
         {dim3(tokens), dim3(threads_for(to.codes.width))}, sums, epilogue.activation, to);
}

}  // namespace quire::cuda::gemm
