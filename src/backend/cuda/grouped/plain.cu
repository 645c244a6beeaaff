#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/gemm/formats/fields.h"
#include "backend/cuda/grouped/pairs.cuh"
#include "backend/cuda/reduce.cuh"

// The grouped product that every card can run. A block takes one tile for one group, and its warp w the rows w and
// w + 8. Lane l sums steps l, l + 32 and so on, and then the lanes' sums are added.
namespace quire::cuda::grouped {
namespace {

using gemm::kStepColumns;
using gemm::kTileRows;

constexpr int kWarps = kTileRows / 2;

template <DType kType>
__device__ __forceinline__ void add_step(const Product& product, int row, int column,
                                         const size_t (&inputs)[kPlainGroupSize], int count,
                                         float (&sums)[kPlainGroupSize]) {
  float weights[kStepColumns];
  gemm::decode_step(product.weights, row, column, weights);
#pragma unroll
  for (int i = 0; i < kPlainGroupSize; ++i) {
    if (i >= count) break;
#pragma unroll
    for (int first = 0; first < kStepColumns; first += kChunk) {
      const int at = column + first;
      const auto numbers = Chunk<kType>::load(product.in.rows.data, inputs[i] + at, product.weights.columns - at);
#pragma unroll
      for (int c = 0; c < kChunk; ++c) sums[i] = fmaf(weights[first + c], numbers[c], sums[i]);
    }
  }
}

template <DType kType>
__global__ void __launch_bounds__(kWarps* kWarp) grouped_plain(const __grid_constant__ Product product) {
  const Grouping& grouping = product.grouping;
  const int lane = threadIdx.x % kWarp;
  const int row = threadIdx.x / kWarp;
  const int tile = blockIdx.x % product.weights.tiles;
  allow_next_kernel();
  wait_for_inputs();
  const Group group = group_at(grouping, blockIdx.x / product.weights.tiles);
  if (group.count == 0) return;
  size_t inputs[kPlainGroupSize];
#pragma unroll
  for (int i = 0; i < kPlainGroupSize; ++i) inputs[i] = start_of(product.in, grouping, pair_at(grouping, group, i));

  // Lane i keeps pair i's sums.
  float low = 0;
  float high = 0;
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    const int stacked_row = (group.matrix * product.weights.tiles + tile) * kTileRows + row + half * 8;
    float sums[kPlainGroupSize] = {};
    for (int column = lane * kStepColumns; column < product.weights.columns; column += kWarp * kStepColumns) {
      add_step<kType>(product, stacked_row, column, inputs, group.count, sums);
    }
    low = high;
#pragma unroll
    for (int i = 0; i < kPlainGroupSize; ++i) {
      const float sum = reduce_lanes(sums[i], Sum{});
      high = lane == i ? sum : high;
    }
  }
  if (lane >= group.count) return;

  const int pair = pair_at(grouping, group, lane);
  const float weight = input_weight(product, pair);
  const float2 biases = biases_of(product, group.matrix, tile, row);
  low = fmaf(low, weight, biases.x);
  high = fmaf(high, weight, biases.y);
  auto* out = static_cast<Stored<kType>*>(product.out.rows.data) + start_of(product.out, grouping, pair);
  const auto write = [&](int column, float number) {
    if (column < product.out.rows.width) out[column] = narrow_one<kType>(number);
  };
  if (product.gated) return write(tile * 8 + row, gated(product, low, high));
  write(tile * kTileRows + row, ungated(product, low));
  write(tile * kTileRows + row + 8, ungated(product, high));
}

}  // namespace

void launch_plain(const Queue& queue, const Product& product) {
  const dim3 grid(product.weights.tiles * product.grouping.group_bound());
  with_activation_type(product.in.rows.type, [&]<DType kType>(TypeTag<kType>) {
    launch(queue, grouped_plain<kType>, {grid, kWarps * kWarp}, product);
  });
}

}  // namespace quire::cuda::grouped
