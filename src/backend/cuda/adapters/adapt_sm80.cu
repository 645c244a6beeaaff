#include <algorithm>

#include "backend/cuda/activation.cuh"
#include "backend/cuda/adapters/adapt.h"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/tensor_core.cuh"

// A group's rows are the 8 columns of an mma. A block takes a run of groups, and keeps its weights in registers for as
// long as they have one adapter. Rows and ranks are dealt to lanes so that every access is of 16 bytes.
namespace quire::cuda {
namespace {

constexpr int kThreads = kGroupRows * kRankTile;
constexpr int kWarps = kThreads / kWarp;
constexpr int kShrinkSteps = kSliceColumns / kWarps / 32;
constexpr int kWarpOutputs = 64;
constexpr int kBlockOutputs = kWarps * kWarpOutputs;
constexpr int kLineBytes = 128;
static_assert(kAdapterRowNumbers % kWarpOutputs == 0);

__device__ __forceinline__ uint4* chunk_at(const Matrix& matrix, int row, int column) {
  return reinterpret_cast<uint4*>(static_cast<uint16_t*>(matrix.data) + static_cast<size_t>(row) * matrix.stride +
                                  column);
}

// Zeros outside the matrix.
__device__ __forceinline__ uint4 load_weights(const std::byte* matrix, int rank, int width, int row, int column) {
  if (row >= rank || column >= width) return {};
  return __ldg(
      reinterpret_cast<const uint4*>(matrix + (static_cast<size_t>(row) * adapter_stride(width) + column) * 2));
}

// grid: [slice and tile of ranks][target][run of groups]
template <DType kType>
__global__ void __launch_bounds__(kThreads, 4) shrink(const __grid_constant__ AdaptArguments op, int run) {
  __shared__ float sums[kWarps][kGroupRows][kRankTile];
  allow_next_kernel();
  const int warp = threadIdx.x / kWarp;
  const int g = threadIdx.x % kWarp / 4;
  const int t = threadIdx.x % 4;
  const int slice = blockIdx.x % op.slices;
  const int first_rank = blockIdx.x / op.slices * kRankTile;
  const int target = blockIdx.y;
  const int first_column = slice * kSliceColumns + warp * kShrinkSteps * 32 + t * kChunk;

  const std::byte* slot = nullptr;
  AdapterEntry entry;
  uint4 weights[kShrinkSteps][2] = {};
  const int end = min(op.work.count, static_cast<int>(blockIdx.z + 1) * run);
#pragma unroll 1
  for (int index = blockIdx.z * run; index < end; ++index) {
    const AdapterGroup& group = op.work.groups[index];
    const int row = group.rows[g];
    const int low_row = group.rows[threadIdx.x / kRankTile];
    if (group.slot != slot) {
      slot = group.slot;
      entry = op.entry(slot, target);
#pragma unroll
      for (int i = 0; i < 2 * kShrinkSteps; ++i) {
        weights[i / 2][i % 2] = load_weights(slot + entry.a, entry.rank, op.in.width, first_rank + g + i % 2 * 8,
                                             first_column + i / 2 * 32);
      }
      // `expand` may find no room on the card until the projection has ended, too late to fetch B from memory.
      const int b_bytes = op.follows ? entry.rank * adapter_stride(op.targets[target].base.width) * 2 : 0;
      for (int at = (blockIdx.x * kThreads + threadIdx.x) * kLineBytes; at < b_bytes;
           at += gridDim.x * kThreads * kLineBytes) {
        prefetch_to_l2(slot + entry.b + at);
      }
    }
    if (first_rank >= entry.rank) continue;
    if (!op.follows) wait_for_inputs();

    uint4 inputs[kShrinkSteps];
#pragma unroll
    for (int i = 0; i < kShrinkSteps; ++i) {
      const int column = first_column + i * 32;
      inputs[i] = row >= 0 && column < op.in.width ? __ldcg(chunk_at(op.in, row, column)) : uint4{};
    }
    float c[4] = {};
#pragma unroll
    for (int i = 0; i < kShrinkSteps; ++i) {
      const uint4 upper = weights[i][0];
      const uint4 lower = weights[i][1];
      mma<kType>(c, {upper.x, lower.x, upper.y, lower.y}, inputs[i].x, inputs[i].y);
      mma<kType>(c, {upper.z, lower.z, upper.w, lower.w}, inputs[i].z, inputs[i].w);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[warp][2 * t + i % 2][g + i / 2 * 8] = c[i];
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) sum += sums[w][threadIdx.x / kRankTile][threadIdx.x % kRankTile];
    if (low_row >= 0) op.low_of(low_row, target, slice)[first_rank + threadIdx.x % kRankTile] = sum;
    __syncthreads();
  }
  // Later kernels take this one's end to mean that all before it have ended.
  if (blockIdx.x + blockIdx.y + blockIdx.z == 0) wait_for_inputs();
}

// A lane's ranks 4t to 4t + 3 of a tile of B, at 8 outputs.
struct ExpandWeights {
  uint4 rows[4];

  __device__ __forceinline__ void load(const std::byte* slot, const AdapterEntry& entry, int width, int first_rank,
                                       int column) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[i] = load_weights(slot + entry.b, entry.rank, width, first_rank + threadIdx.x % 4 * 4 + i, column);
    }
  }

  // sums[j][2 * h + k] is for the output 2j + h and the lane's row k.
  template <DType kType>
  __device__ __forceinline__ void multiply(uint2 low, float (&sums)[4][4]) const {
    const auto step = [&](float(&c)[4], uint32_t r0, uint32_t r1, uint32_t r2, uint32_t r3) {
      const uint4 a{__byte_perm(r0, r1, 0x5410), __byte_perm(r0, r1, 0x7632), __byte_perm(r2, r3, 0x5410),
                    __byte_perm(r2, r3, 0x7632)};
      mma<kType>(c, a, low.x, low.y);
    };
    step(sums[0], rows[0].x, rows[1].x, rows[2].x, rows[3].x);
    step(sums[1], rows[0].y, rows[1].y, rows[2].y, rows[3].y);
    step(sums[2], rows[0].z, rows[1].z, rows[2].z, rows[3].z);
    step(sums[3], rows[0].w, rows[1].w, rows[2].w, rows[3].w);
  }
};

template <int kAtOnce>
__device__ __forceinline__ float sum_slices(const AdaptArguments& op, int row, int target, int rank) {
  const float* first = op.low_of(row, target) + rank;
  float sum = 0;
#pragma unroll 1
  for (int slice = 0; slice < op.slices; slice += kAtOnce) {
    float parts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) parts[i] = slice + i < op.slices ? first[(slice + i) * op.rank_stride] : 0.0F;
#pragma unroll
    for (const float part : parts) sum += part;
  }
  return sum;
}

constexpr int blocks_of(const AdaptTarget& target) { return (target.base.width + kBlockOutputs - 1) / kBlockOutputs; }

// grid: [outputs of one target after another][run of groups]. A gated op's two targets are one block's two sides.
template <DType kType, int kSides>
__global__ void __launch_bounds__(kThreads) expand(const __grid_constant__ AdaptArguments op, int run) {
  __shared__ __align__(8) uint16_t lows[kSides][kGroupRows][kRankTile];
  allow_next_kernel();
  const int g = threadIdx.x % kWarp / 4;
  const int t = threadIdx.x % 4;
  int target = 0;
  int block = blockIdx.x;
  while (kSides == 1 && block >= blocks_of(op.targets[target])) block -= blocks_of(op.targets[target++]);
  const int width = op.targets[target].base.width;
  const int column = block * kBlockOutputs + threadIdx.x / kWarp * kWarpOutputs + g * kChunk;

  const std::byte* slot = nullptr;
  AdapterEntry entries[kSides];
  ExpandWeights weights[kSides] = {};
  const auto rank = [&] { return max(int{entries[0].rank}, int{entries[kSides - 1].rank}); };
  const int end = min(op.work.count, static_cast<int>(blockIdx.y + 1) * run);
#pragma unroll 1
  for (int index = blockIdx.y * run; index < end; ++index) {
    const AdapterGroup& group = op.work.groups[index];
    if (group.rows[0] < 0) break;
    const int rows[] = {group.rows[2 * t], group.rows[2 * t + 1]};
    const int low_row = group.rows[threadIdx.x / kRankTile];
    if (group.slot != slot || rank() > kRankTile) {
      slot = group.slot;
#pragma unroll
      for (int s = 0; s < kSides; ++s) {
        entries[s] = op.entry(slot, target + s);
        weights[s].load(slot, entries[s], width, 0, column);
      }
    }
    wait_for_inputs();

    Chunk<kType> bases[kSides][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSides; ++i) {
      if (rows[i % 2] < 0 || column >= width) continue;
      bases[i / 2][i % 2] =
          *reinterpret_cast<const Chunk<kType>*>(chunk_at(op.targets[target + i / 2].base, rows[i % 2], column));
    }
    float sums[kSides][4][4] = {};
#pragma unroll 1
    for (int first_rank = 0; first_rank < rank(); first_rank += kRankTile) {
#pragma unroll
      for (int s = 0; s < kSides; ++s) {
        if (first_rank > 0) weights[s].load(slot, entries[s], width, first_rank, column);
        const int own = first_rank + threadIdx.x % kRankTile;
        const bool exists = low_row >= 0 && own < entries[s].rank;
        const float low = exists ? sum_slices<16 / kSides / kSides>(op, low_row, target + s, own) : 0.0F;
        lows[s][threadIdx.x / kRankTile][threadIdx.x % kRankTile] = narrow_one<kType>(low * entries[s].scale);
      }
      __syncthreads();
#pragma unroll
      for (int s = 0; s < kSides; ++s) {
        weights[s].template multiply<kType>(*reinterpret_cast<const uint2*>(&lows[s][g][4 * t]), sums[s]);
      }
      __syncthreads();
    }

#pragma unroll
    for (int s = 0; s < kSides; ++s) {
#pragma unroll
      for (int i = 0; i < 2 * kChunk; ++i) sums[s][i / 4][i % 4] += bases[s][i % 2][i / 2];
      const float* gains = op.gains_of(slot, entries[s], width);
      if (gains == nullptr || column >= width) continue;
#pragma unroll
      for (int i = 0; i < 2 * kChunk; ++i) {
        float& sum = sums[s][i / 4][i % 4];
        sum = fmaf(sum, gains[column + i / 2], gains[adapter_stride(width) + column + i / 2]);
      }
    }

#pragma unroll
    for (int k = 0; k < 2; ++k) {
      if (rows[k] < 0 || column >= width) continue;
      const auto y = [&](int side, int i) { return sums[side][i / 2][i % 2 * 2 + k]; };
      *reinterpret_cast<Chunk<kType>*>(chunk_at(op.targets[target].out, rows[k], column)) =
          Chunk<kType>::of([&](int i) {
            const float first = op.activation == Activation::none ? y(0, i) : self_gate(op.activation, y(0, i));
            return kSides == 2 ? first * y(kSides - 1, i) : first;
          });
    }
  }
}

// A decode step wants every block that it can get, and a long prompt wants to load each weight seldom.
int run_of_groups(const AdapterGroups& work) { return std::clamp(work.count / 64, 1, 8); }

}  // namespace

void launch_adapt_mma(const Queue& queue, const AdaptArguments& op) {
  const int run = run_of_groups(op.work);
  const int runs = (op.work.count + run - 1) / run;
  int blocks = 0;
  for (int i = 0; i < (op.gated ? 1 : op.target_count); ++i) blocks += blocks_of(op.targets[i]);
  with_type<DType::f16, DType::bf16>(op.in.type, [&]<DType kType>(TypeTag<kType>) {
    const dim3 grid(op.slices * op.rank_stride / kRankTile, op.target_count, runs);
    launch(queue, shrink<kType>, {grid, kThreads}, op, run);
    launch(queue, op.gated ? expand<kType, 2> : expand<kType, 1>, {dim3(blocks, runs), kThreads}, op, run);
  });
}

}  // namespace quire::cuda
