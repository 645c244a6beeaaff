#pragma once

#include "backend/cuda/tensor_core.cuh"

// A warp's part of a chain of mma.sync, and the means to hand the running sums (the baton) to another warp. A read
// of the baton precedes the next warp's write, since bar.arrive orders earlier accesses, though racecheck reports them.
namespace quire::cuda::gemm {

__device__ __forceinline__ void await_barrier(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void pass_barrier(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Adds two steps: eight pairs of weights, by four registers of inputs for each 8 tokens.
template <DType kType, int kTokenTiles>
__device__ __forceinline__ void multiply_two_steps(const uint32_t* pairs, const uint32_t (&inputs)[kTokenTiles][4],
                                                   float (&sums)[4 * kTokenTiles]) {
#pragma unroll
  for (int step = 0; step < 2; ++step, pairs += 4) {
#pragma unroll
    for (int i = 0; i < kTokenTiles; ++i) {
      mma<kType>(reinterpret_cast<float(&)[4]>(sums[4 * i]), {pairs[0], pairs[1], pairs[2], pairs[3]},
                 inputs[i][2 * step], inputs[i][2 * step + 1]);
    }
  }
}

// `baton` is the first of this lane's places, which lie `kStride` apart.
template <int kStride = 32, int kCount>
__device__ __forceinline__ void write_sums(float4* baton, const float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) baton[i / 4 * kStride] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
}

template <int kCount>
__device__ __forceinline__ void read_sums(const float4* baton, float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 four = baton[i * 8];
    memcpy(&sums[i], &four, sizeof four);
  }
}

template <int kStride = 32, int kCount>
__device__ __forceinline__ void add_sums(const float4* baton, float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 four = baton[i / 4 * kStride];
    sums[i] += four.x;
    sums[i + 1] += four.y;
    sums[i + 2] += four.z;
    sums[i + 3] += four.w;
  }
}

}  // namespace quire::cuda::gemm
