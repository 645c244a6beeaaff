#pragma once

#include <algorithm>
#include <utility>

#include "backend/cuda/gemm/rings/rings.cuh"
#include "backend/cuda/grouped/pairs.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/tensor_core.cuh"

// How Hopper's grouped kernel is fed. A patch is some tiles of one matrix, times one group. A block's fetching warps
// take patch after patch, describe each to the multiplying warps, and pass its columns through a ring of stages. The
// copy engine brings the weights. It cannot gather rows, so the inputs come by cp.async.
namespace quire::cuda::grouped {

inline constexpr int kWarpgroupThreads = 4 * kWarp;

struct WarpgroupArguments {
  CUtensorMap codes;  // Bytes along x, and along y the stack's tiles, or its rows if it is dense.
  CUtensorMap scales;
  Product product;
  WarpgroupLaunch how;
  int stages;
};

// None of it changes a result. A warpgroup has four tiles, and takes a group at the first of `kWidths` that holds it.
template <int kWarpgroupCount, int kFetchingWarps, int kStageSlabs, int kResidentBlocks, int... kWidths>
struct PatchShape {
  using Widths = std::integer_sequence<int, kWidths...>;
  static constexpr int kWarpgroups = kWarpgroupCount;
  static constexpr int kTiles = 4 * kWarpgroups;
  static constexpr int kPairs = std::max({kWidths...});
  static constexpr int kSlabs = kStageSlabs;
  static constexpr int kColumns = kSlabs * gemm::kSlabColumns;
  static constexpr int kFetchers = kFetchingWarps * kWarp;
  static constexpr int kThreads = kTiles * kWarp + kFetchers;
  static constexpr int kBlocks = kResidentBlocks;  // For each multiprocessor.

  static constexpr int row_blocks(const Product& product) { return gemm::divide_up(product.weights.tiles, kTiles); }
};

// A block's shared memory.
template <typename Shape, typename Weights>
struct PatchMemory {
  static constexpr int kMaxStages = 16;
  static constexpr int kPatches = 2;
  static constexpr int kTurnedPairs = std::min(Shape::kPairs, 32);

  struct Patch {
    int matrix;
    int first_tile;
    int count;       // 0 after the block's last patch.
    int next_index;  // The fetching warps' own.
    float weights[Shape::kPairs];
    uint32_t inputs[Shape::kPairs];  // In pieces of 16 bytes.
    uint32_t outputs[Shape::kPairs];
  };

  // A stage has each slab's inputs, then each tile's codes, then each tile's scales.
  static constexpr int kSlabBytes = Shape::kPairs * gemm::kSlabRowBytes;
  static constexpr int kTileCodeBytes = Shape::kSlabs * Weights::kCodeBytes;
  static constexpr int kTileScaleBytes = Weights::scale_bytes(Shape::kSlabs);
  static constexpr int kCodesAt = Shape::kSlabs * kSlabBytes;
  static constexpr int kScalesAt = kCodesAt + Shape::kTiles * kTileCodeBytes;
  static constexpr int kWeightBytes = Shape::kTiles * (kTileCodeBytes + kTileScaleBytes);
  static constexpr int kStageBytes = gemm::divide_up(kCodesAt + kWeightBytes, 1024) * 1024;

  // Results are turned through these, so that they leave in whole pieces.
  alignas(1024) uint4 results[Shape::kWarpgroups][2][kTurnedPairs][8];
  Patch patches[kPatches];
  uint64_t patch_barriers[kPatches][2];
  uint64_t stage_barriers[kMaxStages][2];

  static __device__ __forceinline__ PatchMemory& get() {
    extern __shared__ __align__(1024) std::byte patch_memory[];
    return *reinterpret_cast<PatchMemory*>(patch_memory);
  }
  // The stages follow.
  __device__ __forceinline__ std::byte* stage(int index) {
    return reinterpret_cast<std::byte*>(this + 1) + index * kStageBytes;
  }
  __device__ __forceinline__ gemm::RingCursor patch_ring() { return {shared_address(patch_barriers), kPatches}; }
  __device__ __forceinline__ gemm::RingCursor stage_ring(int stages) {
    return {shared_address(stage_barriers), stages};
  }

  // By one thread.
  __device__ __forceinline__ void init_barriers() {
#pragma unroll
    for (auto& barriers : patch_barriers) {
      gemm::init_barrier(shared_address(&barriers[0]), Shape::kFetchers);
      gemm::init_barrier(shared_address(&barriers[1]), Shape::kTiles * kWarp);
    }
#pragma unroll
    for (auto& barriers : stage_barriers) {
      gemm::init_barrier(shared_address(&barriers[0]), Shape::kFetchers + 1);
      gemm::init_barrier(shared_address(&barriers[1]), Shape::kTiles);
    }
    gemm::publish_barriers();
  }
};

template <typename Shape, typename Weights>
class PatchFetcher {
 public:
  __device__ __forceinline__ PatchFetcher(const WarpgroupArguments& arguments, int warp)
      : arguments_(arguments),
        product_(arguments.product),
        leads_(warp == Shape::kTiles),
        patches_(Memory::get().patch_ring()),
        stages_(Memory::get().stage_ring(arguments.stages)) {}

  // Neighbouring patches share a group, and neighbouring groups a matrix, so both are read again from L2.
  __device__ __forceinline__ void run() {
    const Grouping& grouping = product_.grouping;
    const int row_blocks = Shape::row_blocks(product_);
    const int bound = row_blocks * grouping.group_bound();
    // A follower starts only once its leader has waited for the grouping. The fence drops what L1 has of an older one.
    arguments_.how.follows ? __threadfence() : await_inputs();
    bool first = true;
#pragma unroll 1
    for (int index = blockIdx.x; index < bound;) {
      const Group group = group_at(grouping, index / row_blocks);
      if (group.count > 0) {
        fetch_patch(group, index % row_blocks * Shape::kTiles, first);
        first = false;
      } else if (grouping.is_sorted()) {
        break;
      }
      index = grouping.is_sorted() ? claim_index() : index + gridDim.x;
    }
    if (first) await_inputs();
    patches_.await_free();
    if (thread() == 0) patch().count = 0;
    gemm::arrive_if(true, patches_.full());
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

 private:
  using Memory = PatchMemory<Shape, Weights>;
  static constexpr int kRowsPerCopy = Shape::kFetchers / 8;
  static constexpr int kCopies = gemm::divide_up(Shape::kPairs, kRowsPerCopy);

  static __device__ __forceinline__ unsigned thread() { return threadIdx.x % Shape::kFetchers; }
  static __device__ __forceinline__ void meet() { gemm::await_barrier(1 + Shape::kWarpgroups, Shape::kFetchers); }
  static __device__ __forceinline__ void await_inputs() {
    wait_for_inputs();
    allow_next_kernel();
  }

  __device__ __forceinline__ typename Memory::Patch& patch() const { return Memory::get().patches[patches_.stage]; }

  // Groups differ in size, so patches go to whichever block is ready.
  __device__ __forceinline__ int claim_index() const {
    int& index = patch().next_index;
    if (thread() == 0) index = gridDim.x + atomicAdd(product_.grouping.counters + arguments_.how.counter, 1);
    meet();
    return index;
  }

  __device__ __forceinline__ void fetch_patch(const Group& group, int first_tile, bool first) {
    const int tile = group.matrix * product_.weights.tiles + first_tile;
    const int columns = product_.weights.columns;
    // Weights need only the group, so the first ones set off before the inputs exist.
    const int early_columns = first ? min(columns, stages_.stages * Shape::kColumns) : 0;
    if (leads_ && gemm::elect_lane()) {
      gemm::RingCursor ring = stages_;
#pragma unroll 1
      for (int column = 0; column < early_columns; column += Shape::kColumns, ring.advance()) {
        fetch_weights(ring, tile, column);
      }
    }
    if (first) await_inputs();

    uint32_t inputs[kCopies];
    describe(group, first_tile, inputs);
#pragma unroll 1
    for (int column = 0; column < columns; column += Shape::kColumns, stages_.advance()) {
      stages_.await_free();
      if (leads_ && column >= early_columns && gemm::elect_lane()) fetch_weights(stages_, tile, column);
      fetch_inputs(inputs, group.count, column);
    }
  }

  // Also gives the starts of the rows that this thread copies.
  __device__ __forceinline__ void describe(const Group& group, int first_tile, uint32_t (&inputs)[kCopies]) {
    const Grouping& grouping = product_.grouping;
    auto& described = patch();
    patches_.await_free();
#pragma unroll
    for (int i = thread(); i < Shape::kPairs; i += Shape::kFetchers) {
      const int pair = pair_at(grouping, group, i);
      described.weights[i] = input_weight(product_, pair);
      described.inputs[i] = static_cast<uint32_t>(start_of(product_.in, grouping, pair) / kChunk);
      described.outputs[i] = static_cast<uint32_t>(start_of(product_.out, grouping, pair) / kChunk);
    }
    if (thread() == 0) {
      described.matrix = group.matrix;
      described.first_tile = first_tile;
      described.count = group.count;
    }
    gemm::arrive_if(true, patches_.full());
    meet();
#pragma unroll
    for (int i = 0; i < kCopies; ++i) inputs[i] = described.inputs[(thread() / 8 + i * kRowsPerCopy) % Shape::kPairs];
    patches_.advance();
  }

  static __device__ __forceinline__ void copy_box(uint32_t to, const CUtensorMap& map, int byte, int y,
                                                  uint32_t barrier, uint64_t policy) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3, 0}], [%4], %5;" ::"r"(to),
        "l"(&map), "r"(byte / 8), "r"(y), "r"(barrier), "l"(policy)
        : "memory");
  }

  // Columns past the last read as zeros.
  __device__ __forceinline__ void fetch_weights(const gemm::RingCursor& ring, int tile, int column) const {
    const uint32_t stage = shared_address(Memory::get().stage(ring.stage));
    const uint64_t policy = gemm::cache_policy(Shape::kPairs <= 64);
    gemm::arrive_expecting(ring.full(), Memory::kWeightBytes);
    if constexpr (Weights::kDense) {
      copy_box(stage + Memory::kCodesAt, arguments_.codes, column * 2, tile * gemm::kTileRows, ring.full(), policy);
    } else {
      const int codes_at = column / gemm::kSlabColumns * Weights::kCodeBytes;
      copy_box(stage + Memory::kCodesAt, arguments_.codes, codes_at, tile, ring.full(), policy);
      copy_box(stage + Memory::kScalesAt, arguments_.scales, Weights::scales_at(column), tile, ring.full(),
               gemm::cache_policy(false));
    }
  }

  // Columns past the last are zero. Rows past the group's end keep what they had, which reaches no stored result.
  // This must outrun the tensor cores, so it copies whole pieces: start_copy()'s count of bytes costs 10 instructions.
  __device__ __forceinline__ void fetch_inputs(const uint32_t (&inputs)[kCopies], int count, int first_column) const {
    const unsigned piece = thread() % 8;
    const unsigned row = thread() / 8;
    const uint32_t stage = shared_address(Memory::get().stage(stages_.stage)) + row * gemm::kSlabRowBytes;
    const int columns = product_.weights.columns - first_column - piece * kChunk;
    const int rows = count - row;
    const auto* start = static_cast<const uint16_t*>(product_.in.rows.data) + first_column + piece * kChunk;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const std::byte* from;
      asm("mad.wide.u32 %0, %1, 16, %2;" : "=l"(from) : "r"(inputs[i]), "l"(start));
      const int offset = i * kRowsPerCopy;
      const uint32_t to = stage + offset * gemm::kSlabRowBytes + (piece ^ (row + offset) % 8) * 16;
#pragma unroll
      for (int slab = 0; slab < Shape::kSlabs; ++slab) {
        asm volatile(
            "{ .reg .pred wanted, zero; setp.gt.s32 wanted, %2, %3; setp.le.s32 zero, %4, %5;\n"
            "@wanted cp.async.cg.shared.global [%0], [%1], 16, zero; }" ::"r"(to + slab * Memory::kSlabBytes),
            "l"(from + slab * gemm::kSlabRowBytes), "r"(rows), "r"(offset), "r"(columns), "r"(slab * gemm::kSlabColumns)
            : "memory");
      }
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(stages_.full()) : "memory");
  }

  const WarpgroupArguments& arguments_;
  const Product& product_;
  bool leads_;  // This warp drives the copy engine.
  gemm::RingCursor patches_;
  gemm::RingCursor stages_;
};

}  // namespace quire::cuda::grouped
