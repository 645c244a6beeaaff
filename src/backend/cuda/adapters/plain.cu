#include <algorithm>

#include "backend/cuda/activation.cuh"
#include "backend/cuda/adapters/adapt.h"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarp;

template <DType kType>
__device__ float weight_at(const std::byte* matrix, int width, int row, int column) {
  const auto* numbers = reinterpret_cast<const Stored<kType>*>(matrix);
  return widen_one<kType>(numbers[static_cast<size_t>(row) * adapter_stride(width) + column]);
}

// grid: [group][target][ranks]. A warp takes a row of A.
template <DType kType>
__global__ void plain_shrink(const __grid_constant__ AdaptArguments op) {
  allow_next_kernel();
  const AdapterGroup group = op.work.groups[blockIdx.x];
  const AdapterEntry entry = op.entry(group.slot, blockIdx.y);
  const int rank = blockIdx.z * kWarps + threadIdx.x / kWarp;
  wait_for_inputs();
  if (rank >= entry.rank) return;
  float sums[kGroupRows] = {};
#pragma unroll 4
  for (int column = threadIdx.x % kWarp; column < op.in.width; column += kWarp) {
    const float weight = weight_at<kType>(group.slot + entry.a, op.in.width, rank, column);
#pragma unroll
    for (int i = 0; i < kGroupRows; ++i) {
      if (group.rows[i] < 0) continue;
      sums[i] = fmaf(weight, widen_one<kType>(element<kType>(op.in, group.rows[i], column)), sums[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kGroupRows; ++i) {
    const float sum = reduce_lanes(sums[i], Sum{});
    if (group.rows[i] >= 0 && threadIdx.x % kWarp == 0) op.low_of(group.rows[i], blockIdx.y)[rank] = sum * entry.scale;
  }
}

template <DType kType>
__device__ __forceinline__ void adapted(const AdaptArguments& op, const AdapterGroup& group, int target, int column,
                                        float (&y)[kGroupRows]) {
  const AdapterEntry entry = op.entry(group.slot, target);
  const Matrix& base = op.targets[target].base;
  for (int rank = 0; rank < entry.rank; ++rank) {
    const float weight = weight_at<kType>(group.slot + entry.b, base.width, rank, column);
#pragma unroll
    for (int i = 0; i < kGroupRows; ++i) {
      if (group.rows[i] >= 0) y[i] = fmaf(weight, op.low_of(group.rows[i], target)[rank], y[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kGroupRows; ++i) {
    if (group.rows[i] >= 0) y[i] += widen_one<kType>(element<kType>(base, group.rows[i], column));
  }
}

// grid: [group][target][outputs]. A thread takes an output.
template <DType kType>
__global__ void plain_expand(const __grid_constant__ AdaptArguments op) {
  allow_next_kernel();
  const AdapterGroup group = op.work.groups[blockIdx.x];
  const Matrix& out = op.targets[blockIdx.y].out;
  const int column = blockIdx.z * kThreads + threadIdx.x;
  wait_for_inputs();
  if (column >= out.width) return;
  float first[kGroupRows] = {};
  float second[kGroupRows] = {};
  adapted<kType>(op, group, blockIdx.y, column, first);
  if (op.gated) adapted<kType>(op, group, 1, column, second);
#pragma unroll
  for (int i = 0; i < kGroupRows; ++i) {
    if (group.rows[i] < 0) continue;
    const float y = op.activation == Activation::none ? first[i] : self_gate(op.activation, first[i]);
    element<kType>(out, group.rows[i], column) = narrow_one<kType>(op.gated ? y * second[i] : y);
  }
}

}  // namespace

void launch_adapt_fma(const Queue& queue, const AdaptArguments& op) {
  int width = 0;
  for (int i = 0; i < op.target_count; ++i) width = std::max(width, op.targets[i].base.width);
  with_activation_type(op.in.type, [&]<DType kType>(TypeTag<kType>) {
    launch(queue, plain_shrink<kType>, {dim3(op.work.count, op.target_count, op.rank_stride / kWarps), kThreads}, op);
    const dim3 grid(op.work.count, op.gated ? 1 : op.target_count, (width + kThreads - 1) / kThreads);
    launch(queue, plain_expand<kType>, {grid, kThreads}, op);
  });
}

}  // namespace quire::cuda
