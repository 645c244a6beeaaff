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

// grid: [group]. It stands in for plain_shrink after an embedding. A token of another rank's gives zeros.
template <DType kType>
__global__ void plain_look_up(const __grid_constant__ AdaptArguments op) {
  allow_next_kernel();
  const AdapterGroup& group = op.work.groups[blockIdx.x];
  const AdapterEntry entry = op.entry(group.slot, 0);
  const int row = group.rows[threadIdx.x % kGroupRows];
  wait_for_inputs();
  if (row < 0) return;
  const int column = op.batch.id(row) - op.first_token;
  const bool is_own = column >= 0 && column < op.tokens;
  for (int rank = threadIdx.x / kGroupRows; rank < entry.rank; rank += kThreads / kGroupRows) {
    const float weight = is_own ? weight_at<kType>(group.slot + entry.a, op.tokens, rank, column) : 0.0F;
    op.low_of(row, 0)[rank] = weight * entry.scale;
  }
}

template <DType kType, DType kOut>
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
    if (group.rows[i] >= 0) y[i] += widen_one<kOut>(element<kOut>(base, group.rows[i], column));
  }
  const float* gains = op.gains_of(group.slot, entry, base.width);
  if (gains == nullptr) return;
#pragma unroll
  for (float& number : y) number = fmaf(number, gains[column], gains[adapter_stride(base.width) + column]);
}

// grid: [group][target][outputs]. A thread takes an output.
template <DType kType, DType kOut>
__global__ void plain_expand(const __grid_constant__ AdaptArguments op) {
  allow_next_kernel();
  const AdapterGroup group = op.work.groups[blockIdx.x];
  const Matrix& out = op.targets[blockIdx.y].out;
  const int column = blockIdx.z * kThreads + threadIdx.x;
  wait_for_inputs();
  if (column >= out.width) return;
  float first[kGroupRows] = {};
  float second[kGroupRows] = {};
  adapted<kType, kOut>(op, group, blockIdx.y, column, first);
  if (op.gated) adapted<kType, kOut>(op, group, 1, column, second);
#pragma unroll
  for (int i = 0; i < kGroupRows; ++i) {
    if (group.rows[i] < 0) continue;
    const float y = op.activation == Activation::none ? first[i] : self_gate(op.activation, first[i]);
    element<kOut>(out, group.rows[i], column) = narrow_one<kOut>(op.gated ? y * second[i] : y);
  }
}

}  // namespace

void launch_adapt_fma(const Queue& queue, const AdaptArguments& op) {
  int width = 0;
  for (int i = 0; i < op.target_count; ++i) width = std::max(width, op.targets[i].base.width);
  with_activation_type(op.type, [&]<DType kType>(TypeTag<kType>) {
    if (op.in.width == 0) {
      launch(queue, plain_look_up<kType>, {dim3(op.work.count), kThreads}, op);
    } else {
      launch(queue, plain_shrink<kType>, {dim3(op.work.count, op.target_count, op.rank_stride / kWarps), kThreads}, op);
    }
    const dim3 grid(op.work.count, op.gated ? 1 : op.target_count, (width + kThreads - 1) / kThreads);
    const bool is_wide = op.targets[0].out.type == DType::f32;
    launch(queue, is_wide ? plain_expand<kType, DType::f32> : plain_expand<kType, kType>, {grid, kThreads}, op);
  });
}

}  // namespace quire::cuda
