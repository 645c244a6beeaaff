#pragma once

#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/gemm/formats/fragments.cuh"
#include "backend/cuda/gemm/formats/sources.cuh"
#include "backend/cuda/gemm/relay.cuh"
#include "backend/cuda/gemm/rings/hopper.cuh"
#include "backend/cuda/gemm/rings/ring_arguments.h"

// The skeleton of Hopper's kernels. One warp has the copy engine fill a ring with weights, starting before the inputs
// exist, and another fills a ring with inputs. The rest do nothing but decode and multiply.
namespace quire::cuda::gemm {

inline constexpr int kSlabSteps = kSlabColumns / kStepColumns;
inline constexpr int kBandRuns = 4;
inline constexpr int kBlockSlabs = kBlockColumns / kSlabColumns;

// A place in a ring. Each stage has a barrier that says it is full, and then one that says it is free.
struct RingCursor {
  uint32_t barriers;
  int stages;
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ uint32_t full() const { return barriers + stage * 16; }
  __device__ __forceinline__ void await_full() const { await_phase(full(), parity); }
  __device__ __forceinline__ void await_free() const { await_phase(full() + 8, parity ^ 1); }
  // By no more than `stages`.
  __device__ __forceinline__ void advance(int count = 1) {
    stage += count;
    parity ^= stage >= stages ? 1 : 0;
    stage -= stage >= stages ? stages : 0;
  }
};

// A block's piece of the output.
struct Patch {
  int first_tile;
  int first_token;
  bool last;
};

template <int kTokens, typename Source>
class Rings {
 public:
  static constexpr int kStageColumns = stage_columns(kTokens);
  static constexpr int kStageSlabs = kStageColumns / kSlabColumns;

  __device__ __forceinline__ explicit Rings(const RingArguments& arguments)
      : product(arguments.product), shape(arguments.shape), layout(arguments.layout), arguments_(arguments) {}

  // The whole kernel, given what the multiplying warps do: multiply(warp).
  __device__ __forceinline__ void run(auto multiply) const {
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // Tells the compiler that it is uniform.
    init_barriers(warp);
    if (warp < shape.warps()) {
      if constexpr (kTokens == 256) keep_registers<232, true>();
      multiply(warp);
    } else {
      if constexpr (kTokens == 256) keep_registers<40, false>();
      if (warp < shape.warps() + 2 && elect_lane()) warp == shape.warps() ? fetch_weights() : fetch_inputs();
    }
  }

  // A cluster's blocks keep in step, so some may get tiles past the end, which read as zeros. Patches come in bands of
  // tokens, so that those in hand at one time share both operands in L2.
  __device__ __forceinline__ void for_each_patch(auto visit) const {
    const int count = layout.tile_runs * layout.token_runs;
    const int clusters = gridDim.x >> cluster_shift();
#pragma unroll 1
    for (int index = blockIdx.x >> cluster_shift(); index < count; index += clusters) {
      int tile_run = index;
      int token_run = 0;
      if (layout.token_runs > 1) {
        const int first = index / (layout.tile_runs * kBandRuns) * kBandRuns;
        const int width = min(kBandRuns, layout.token_runs - first);
        const int within = index - first * layout.tile_runs;
        tile_run = within / width;
        token_run = first + within % width;
      }
      visit(Patch{(tile_run * shape.cluster + rank()) * shape.tiles, token_run * layout.input_rows,
                  index + clusters >= count});
    }
  }

  static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }
  static __device__ __forceinline__ std::byte* memory(int offset) {
    extern __shared__ __align__(1024) std::byte rings[];
    return rings + offset;
  }
  static __device__ __forceinline__ uint32_t address(int offset) { return shared_address(memory(0)) + offset; }
  __device__ __forceinline__ decltype(auto) format() const { return Source::format(product); }
  __device__ __forceinline__ int blocks() const { return product.weights.columns >> log2_of(kBlockColumns); }
  // Dense weights may end inside their last stage, whose further slabs then read as zeros.
  __device__ __forceinline__ int stages_of_row() const { return divide_up(product.weights.columns, kStageColumns); }
  __device__ __forceinline__ RingCursor weight_ring() const {
    return {address(layout.barriers_at), shape.weight_stages};
  }
  __device__ __forceinline__ RingCursor input_ring() const {
    return {address(layout.barriers_at + kMaxRingStages * 16), shape.input_stages};
  }

  // `tile` counts within the patch.
  __device__ __forceinline__ Block staged_block(int stage, int tile, int first_tile = 0) const {
    const PackedMatrix& weights = product.weights;
    const std::byte* start = memory(stage * layout.weight_stride);
    return {start + tile * format().code_bytes, start + layout.scales_at + tile * format().scale_bytes,
            weights.row_scales + min(first_tile + tile, weights.tiles - 1) * kTileRows, weights.codebook};
  }

  // Each of a stage's warps calls these once it has read the stage.
  __device__ __forceinline__ void release_weights(int stage, bool exists = true) const {
    arrive_if(exists && lane() == 0, weight_ring().barriers + stage * 16 + 8);
  }
  __device__ __forceinline__ void release_inputs(int stage, bool exists = true) const {
    const uint32_t first = address_in_block(input_ring().barriers + 8, lane() & (shape.cluster - 1));
    arrive_if(exists && lane() < shape.cluster, first + stage * 16);
  }

  template <DType kType>
  __device__ __forceinline__ void store(const Patch& patch, int tile, float (&sums)[kTokens / 2]) const {
    if (tile >= shape.tiles || patch.first_tile + tile >= product.weights.tiles) return;
    store_sums<kType>(product.epilogue, patch.first_token + lane() % 4 * 2,
                      min(patch.first_token + layout.input_rows, product.tokens), patch.first_tile + tile, lane() / 4,
                      sums);
  }

  const Product& product;
  const RingShape& shape;
  const RingLayout& layout;

 private:
  __device__ __forceinline__ int cluster_shift() const { return shape.cluster - 1; }
  __device__ __forceinline__ int rank() const { return blockIdx.x & (shape.cluster - 1); }

  // Chains work on both parts at once, so they get a block of each in turn.
  __device__ __forceinline__ int in_order(int stage) const {
    return shape.parts == 2 && !shape.warpgroups ? stage / 2 + stage % 2 * (blocks() / 2) : stage;
  }

  // By one lane at constant offsets. Shared among lanes, each barrier costs a fence of its own, 2.7 us in all.
  __device__ __forceinline__ void init_barriers(int warp) const {
    if (warp < 2 && elect_lane()) {
      prefetch_map(warp == 0 ? arguments_.codes : arguments_.inputs);
      if (warp == 0 && format().scale_bytes != 0) prefetch_map(arguments_.scales);
      const uint32_t first = warp == 0 ? weight_ring().barriers : input_ring().barriers;
      const int readers = shape.team_warps() * (warp == 0 ? 1 : shape.cluster);
#pragma unroll
      for (int stage = 0; stage < kMaxRingStages; ++stage) {
        init_barrier(first + stage * 16, 1);
        init_barrier(first + stage * 16 + 8, readers);
      }
      publish_barriers();
    }
    shape.cluster > 1 ? sync_cluster() : __syncthreads();
  }

  __device__ __forceinline__ void fetch_weights() const {
    const uint64_t policy = cache_policy(layout.token_runs == 1);
    const int stages = Source::kDense ? stages_of_row() : blocks();
    RingCursor ring = weight_ring();
    for_each_patch([&](const Patch& patch) {
      const int tile = patch.first_tile;
#pragma unroll 1
      for (int i = 0; i < stages; ++i, ring.advance()) {
        const uint32_t to = address(ring.stage * layout.weight_stride);
        ring.await_free();
        arrive_expecting(ring.full(), layout.weight_bytes);
        if constexpr (Source::kDense) {
          copy_box(to, arguments_.codes, tile * kTileRows, i * kStageSlabs, ring.full(), policy);
        } else {
          const int block = in_order(i);
          copy_box(to, arguments_.codes, block * code_pieces(format()), tile, ring.full(), policy);
          if (format().scale_bytes == 0) continue;
          copy_box(to + layout.scales_at, arguments_.scales, block >> format().block_shift, tile, ring.full(), policy);
        }
      }
    });
  }

  // A cluster's blocks take the stages in turn.
  __device__ __forceinline__ void fetch_inputs() const {
    const uint64_t policy = cache_policy(false);
    RingCursor ring = input_ring();
    // A follower starts only once its leader has waited for their inputs.
    if (!shape.follows) wait_for_inputs();
    allow_next_kernel();
    for_each_patch([&](const Patch& patch) {
      const int first_slab = shape.head_tiles == 0 ? 0 : patch.first_tile / shape.head_tiles * blocks() * kBlockSlabs;
#pragma unroll 1
      for (int i = 0; i < stages_of_row(); ++i, ring.advance()) {
        const uint32_t to = address(layout.inputs_at + ring.stage * layout.input_stride);
        const int slab = first_slab + in_order(i) * kStageSlabs;
        ring.await_free();
        arrive_expecting(ring.full(), layout.input_rows * kStageColumns * 2);
        if (shape.cluster == 1) {
          copy_box(to, arguments_.inputs, patch.first_token, slab, ring.full(), policy);
        } else if ((i & (shape.cluster - 1)) == rank()) {
          broadcast_box(to, arguments_.inputs, patch.first_token, slab, ring.full(), shape.cluster);
        }
      }
    });
    // Arriving at the barrier of a block that has left is a fault, so this one stays until every arrival has landed.
    if (shape.cluster > 1) {
#pragma unroll 1
      for (int stage = 0; stage < shape.input_stages; ++stage, ring.advance()) ring.await_free();
    }
    if (shape.follows) wait_for_inputs();  // Later kernels take its end to mean that its leader has ended too.
  }

  const RingArguments& arguments_;
};

}  // namespace quire::cuda::gemm
