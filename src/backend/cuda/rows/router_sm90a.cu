#include <cooperative_groups.h>

#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/rows/norm.cuh"
#include "backend/cuda/rows/route.cuh"
#include "backend/cuda/rows/router.h"
#include "backend/cuda/tensor_core.cuh"

// A cluster takes a token. Each of its blocks normalises the row for itself and multiplies it by one tile, whose chain
// of sums its warps hand on in turn. The first block then gets all the logits, and chooses.
namespace quire::cuda {
namespace {

constexpr int kWarpColumns = kWarp * kNormChunks * kChunk;
constexpr int kWarpSteps = kWarpColumns / gemm::kStepColumns;

// This warp's part of a tile, as mma's left operands. Steps past the last column are zeros.
__device__ __forceinline__ void load_weights(const gemm::PackedMatrix& weights, int tile, uint4 (&steps)[kWarpSteps]) {
  const int row_words = weights.tile_bytes / gemm::kTileRows / 4;
  const int first_column = threadIdx.x / kWarp * kWarpColumns;
  const uint32_t* low = reinterpret_cast<const uint32_t*>(weights.data) +
                        (tile * gemm::kTileRows + threadIdx.x % kWarp / 4) * row_words + first_column / 2 +
                        threadIdx.x % 4;
  const uint32_t* high = low + 8 * row_words;
#pragma unroll
  for (int step = 0; step < kWarpSteps; ++step) {
    const int at = step * 8;
    const bool exists = first_column + step * gemm::kStepColumns < weights.columns;
    steps[step] = exists ? uint4{low[at], high[at], low[at + 4], high[at + 4]} : uint4{};
  }
  // Or the loads might be put off until the inputs have come.
#pragma unroll
  for (uint4& step : steps) asm volatile("" : "+r"(step.x), "+r"(step.y), "+r"(step.z), "+r"(step.w));
}

template <DType kType>
__global__ void __launch_bounds__(norm_threads(kMaxRouterWidth), 1)
    router(const __grid_constant__ RouterArguments op, BatchTokens batch) {
  __shared__ Chunk<kType> row[kMaxRouterWidth / kChunk];
  __shared__ float2 baton[kWarp];
  __shared__ float logits[kMaxRouterExperts];
  __shared__ uint32_t words[kRouteWords * kMaxRouterExperts];
  __shared__ float choice_bias[kMaxRouterExperts];
  allow_next_kernel();
  const auto cluster = cooperative_groups::this_cluster();
  const int tile = cluster.block_rank();
  const int token = blockIdx.x / op.weights.tiles;
  const int lane = threadIdx.x % kWarp;
  const int expert = tile * gemm::kTileRows + lane / 4;  // And the one 8 further on.
  const RowNorm<kType> norm(op.norm, token);
  const float2 bias = op.bias == nullptr ? float2{} : float2{op.bias[expert], op.bias[expert + 8]};
  RouteArguments route = op.route;
  if (route.bias != nullptr) {
    for (int e = threadIdx.x; e < route.logits.width; e += blockDim.x) choice_bias[e] = route.bias[e];
    route.bias = choice_bias;
  }
  uint4 weights[kWarpSteps];
  load_weights(op.weights, tile, weights);
  cluster.sync();  // The first block's shared memory exists.
  wait_for_inputs();

  Chunk<kType> values[kNormChunks];
  norm.run(values, tile == 0);
#pragma unroll
  for (int c = 0; c < kNormChunks; ++c) {
    row[norm.column(c) / kChunk] = norm.column(c) < op.norm.width ? values[c] : Chunk<kType>{};
  }
  if (threadIdx.x < kWarp) baton[lane] = {};
  __syncthreads();
  // Every column of mma's right operand is the one row.
  const uint32_t* inputs = reinterpret_cast<const uint32_t*>(row) + threadIdx.x / kWarp * kWarpColumns / 2 + lane % 4;
#pragma unroll 1
  for (unsigned turn = 0; turn < blockDim.x / kWarp; ++turn) {
    if (turn == threadIdx.x / kWarp) {
      float sums[4] = {baton[lane].x, 0, baton[lane].y, 0};
#pragma unroll
      for (int step = 0; step < kWarpSteps; ++step)
        mma<kType>(sums, weights[step], inputs[8 * step], inputs[8 * step + 4]);
      baton[lane] = {sums[0], sums[2]};
    }
    __syncthreads();
  }
  if (threadIdx.x < kWarp && lane % 4 == 0) {
    float* first_blocks = cluster.map_shared_rank(logits, 0);
    first_blocks[expert] = op.bias == nullptr ? baton[lane].x : baton[lane].x + bias.x;
    first_blocks[expert + 8] = op.bias == nullptr ? baton[lane].y : baton[lane].y + bias.y;
  }
  cluster.sync();
  if (tile != 0) return;
  if (threadIdx.x < kWarp) route_token(route, batch, token, logits, words);
  for (int e = threadIdx.x; e < op.route.logits.width; e += blockDim.x) {
    element<DType::f32>(op.route.logits, token, e) = __float_as_uint(logits[e]);
  }
}

}  // namespace

void launch_router(const ForwardPass& pass, const RouterArguments& arguments) {
  const auto kernel = arguments.norm.out.type == DType::f16 ? router<DType::f16> : router<DType::bf16>;
  // A multiprocessor's share of shared memory cannot grow while a block runs, and the next kernel's may need it all.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "raising a kernel's shared memory");
  const unsigned tiles = arguments.weights.tiles;
  launch(pass.queue, kernel,
         {dim3(pass.rows(arguments.route.out) * tiles), dim3(norm_threads(arguments.norm.width)), 0, tiles}, arguments,
         pass.batch);
}

}  // namespace quire::cuda
