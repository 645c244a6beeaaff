#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/ranks/merge.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;

__device__ __forceinline__ Matrix part_of(const MergeArguments& arguments, int index) {
  Matrix part = arguments.part;
  part.data = const_cast<void*>(arguments.data[index]);
  return part;
}

template <DType kType>
__global__ void sum_parts(const __grid_constant__ MergeArguments arguments) {
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunk;
  allow_next_kernel();
  wait_for_inputs();
  if (column >= arguments.out.width) return;
  float sums[kChunk];
#pragma unroll 4
  for (int index = 0; index < arguments.count; ++index) {
    const Chunk<kType> chunk = load<kType>(part_of(arguments, index), blockIdx.x, column);
#pragma unroll
    for (int c = 0; c < kChunk; ++c) sums[c] = index == 0 ? chunk[c] : sums[c] + chunk[c];
  }
  store(arguments.out, blockIdx.x, column, Chunk<kType>::of([&](int c) { return sums[c]; }));
}

template <DType kType>
__global__ void join_parts(const __grid_constant__ MergeArguments arguments) {
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunk;
  const int index = blockIdx.z;
  const int width = arguments.part.width;
  const Matrix out = run_of(arguments.out, index, width, min(width, arguments.out.width - index * width));
  allow_next_kernel();
  wait_for_inputs();
  if (column < out.width) store(out, blockIdx.x, column, load<kType>(part_of(arguments, index), blockIdx.x, column));
}

}  // namespace

void launch_merge(const Queue& queue, const MergeArguments& arguments, int rows) {
  constexpr int kColumns = kThreads * kChunk;
  const dim3 grid(rows, (arguments.part.width + kColumns - 1) / kColumns, arguments.sums ? 1 : arguments.count);
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(queue, arguments.sums ? sum_parts<kType> : join_parts<kType>, {grid, kThreads}, arguments);
  });
}

}  // namespace quire::cuda
