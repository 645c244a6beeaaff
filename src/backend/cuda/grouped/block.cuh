#pragma once

#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/grouped/pairs.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/tensor_core.cuh"

// The skeleton of the grouped products on tensor cores. A block multiplies some tiles of one matrix by one group, with
// the weights as mma's left operand. Columns pass through a ring of stages in shared memory.
namespace quire::cuda::grouped {

// None of it changes a result. A warp has `kWarpTiles` of 16 rows and `kWarpOctets` of 8 pairs.
template <int kRowWarps, int kPairWarps, int kWarpTiles, int kWarpOctets, int kStageColumns, int kStageCount>
struct BlockShape {
  static constexpr int kTiles = kWarpTiles;
  static constexpr int kOctets = kWarpOctets;
  static constexpr int kColumns = kStageColumns;
  static constexpr int kStages = kStageCount;
  static constexpr int kThreads = kRowWarps * kPairWarps * kWarp;
  static constexpr int kBlockTiles = kRowWarps * kTiles;
  static constexpr int kRows = kBlockTiles * gemm::kTileRows;
  static constexpr int kPairs = kPairWarps * kOctets * 8;
  static constexpr int kRowBytes = kColumns * 2;
  static constexpr int kPieces = kColumns / kChunk;
  static constexpr int kRowsPerCopy = kThreads / kPieces;

  static constexpr int row_blocks(const Product& product) {
    return gemm::divide_up(product.weights.tiles, kBlockTiles);
  }

  // Where a row's 16-byte piece lies in a stage. Eight rows of one piece fall in different banks.
  static constexpr int place(int row, int piece) { return row * kRowBytes + (piece ^ (row & 7)) * 16; }

  // This thread's part.
  static __device__ int copied_row() { return threadIdx.x / kPieces; }
  static __device__ int copied_piece() { return threadIdx.x % kPieces; }
  static __device__ int warp_tile() { return threadIdx.x / kWarp % kRowWarps * kTiles; }
  static __device__ int warp_pair() { return threadIdx.x / kWarp / kRowWarps * kOctets * 8; }
};

// `Weights` is made from (product, matrix, the block's first tile), and has
//
//   kStageBytes                       what it takes of a stage
//   fetch(stage, column)              starts copies
//   decode(column)                    comes before the stage's copies are awaited
//   read(stage, tile, step)           gives a tile of the warp's for one step of the stage
template <DType kType, typename Shape, typename Weights>
class GroupBlock {
 public:
  static constexpr int kStageBytes = Weights::kStageBytes + Shape::kPairs * Shape::kRowBytes;

  // What the block knows of its pairs.
  struct Pairs {
    int numbers[Shape::kPairs];
    float weights[Shape::kPairs];
  };

  __device__ __forceinline__ GroupBlock(const Product& product, const Group& group, int first_tile, std::byte* ring)
      : product_(product),
        group_(group),
        first_tile_(first_tile),
        ring_(ring),
        weights_(product, group.matrix, first_tile) {}

  __device__ __forceinline__ void run(Pairs& pairs) {
    // The weights need only the group, so they set off first, and complete with the first stage's inputs.
#pragma unroll
    for (int stage = 0; stage < Shape::kStages - 1; ++stage) fetch_weights(stage, stage * Shape::kColumns);
    find_pairs(pairs);
#pragma unroll
    for (int stage = 0; stage < Shape::kStages - 1; ++stage) fetch_inputs(stage, stage * Shape::kColumns);

    int stage = 0;
    int free_stage = Shape::kStages - 1;
    for (int column = 0; column < product_.weights.columns; column += Shape::kColumns) {
      weights_.decode(column);
      await_copies<Shape::kStages - 2>();
      fetch_weights(free_stage, column + (Shape::kStages - 1) * Shape::kColumns);
      fetch_inputs(free_stage, column + (Shape::kStages - 1) * Shape::kColumns);
      if (Shape::warp_pair() < group_.count) multiply(stage);
      free_stage = stage;
      stage = stage + 1 == Shape::kStages ? 0 : stage + 1;
    }
    __syncthreads();
    finish(pairs);
    __syncthreads();
    write(pairs);
  }

 private:
  static constexpr int kInputCopies = Shape::kPairs / Shape::kRowsPerCopy;
  // Of a pair's results, which are turned through the ring so that they leave in whole pieces.
  static constexpr int kResultStride = Shape::kRows + kChunk;
  static_assert(Shape::kPairs * kResultStride * 2 <= Shape::kStages * kStageBytes);
  static_assert(Shape::kPairs <= Shape::kThreads && kInputCopies * Shape::kRowsPerCopy == Shape::kPairs);

  __device__ __forceinline__ uint32_t stage_at(int stage) const { return shared_address(ring_) + stage * kStageBytes; }

  __device__ __forceinline__ void find_pairs(Pairs& pairs) {
    const Grouping& grouping = product_.grouping;
    if (threadIdx.x < Shape::kPairs) {
      const int pair = pair_at(grouping, group_, threadIdx.x);
      pairs.numbers[threadIdx.x] = pair;
      pairs.weights[threadIdx.x] = input_weight(product_, pair);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kInputCopies; ++i) {
      const int pair = pairs.numbers[Shape::copied_row() + i * Shape::kRowsPerCopy];
      inputs_[i] = static_cast<uint32_t>(start_of(product_.in, grouping, pair) / kChunk);
    }
  }

  __device__ __forceinline__ void fetch_weights(int stage, int column) const {
    if (column < product_.weights.columns) weights_.fetch(stage_at(stage), column);
  }

  // Absent pairs and columns are zero. This ends the stage's group of copies.
  __device__ __forceinline__ void fetch_inputs(int stage, int column) const {
    if (column < product_.weights.columns) {
      column += Shape::copied_piece() * kChunk;
      const int bytes = 2 * min(max(product_.weights.columns - column, 0), kChunk);
      const auto* from = static_cast<const uint4*>(product_.in.rows.data) + (bytes > 0 ? column / kChunk : 0);
#pragma unroll
      for (int i = 0; i < kInputCopies; ++i) {
        const int row = Shape::copied_row() + i * Shape::kRowsPerCopy;
        start_copy(stage_at(stage) + Weights::kStageBytes + Shape::place(row, Shape::copied_piece()), from + inputs_[i],
                   row < group_.count ? bytes : 0);
      }
    }
    end_copy_group();
  }

  __device__ __forceinline__ void multiply(int stage) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t inputs = stage_at(stage) + Weights::kStageBytes + Shape::warp_pair() * Shape::kRowBytes;
#pragma unroll
    for (int first = 0; first < Shape::kColumns / gemm::kStepColumns; first += 2) {
      uint32_t right[Shape::kOctets][4];  // For two steps.
#pragma unroll
      for (int octet = 0; octet < Shape::kOctets; ++octet) {
        load_matrices<false>(inputs + octet * 8 * Shape::kRowBytes + Shape::place(lane % 8, 2 * first + lane / 8),
                             right[octet]);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int tile = 0; tile < Shape::kTiles; ++tile) {
          const uint4 left = weights_.read(stage_at(stage), tile, first + half);
#pragma unroll
          for (int octet = 0; octet < Shape::kOctets; ++octet) {
            mma<kType>(sums_[tile][octet], left, right[octet][2 * half], right[octet][2 * half + 1]);
          }
        }
      }
    }
  }

  // Calls visit(this lane's place among the results of a tile's pair, the tile, row g's number, row g + 8's).
  __device__ __forceinline__ void for_each_result(const Pairs& pairs, auto visit) const {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < Shape::kTiles; ++i) {
      const int tile = Shape::warp_tile() + i;
      const float2 biases = biases_of(product_, group_.matrix, first_tile_ + tile, lane / 4);
#pragma unroll
      for (int j = 0; j < 2 * Shape::kOctets; ++j) {
        const int pair = Shape::warp_pair() + j / 2 * 8 + lane % 4 * 2 + j % 2;
        const float* sums = sums_[i][j / 2] + j % 2;
        visit(reinterpret_cast<uint16_t*>(ring_) + pair * kResultStride + lane / 4, tile,
              fmaf(sums[0], pairs.weights[pair], biases.x), fmaf(sums[2], pairs.weights[pair], biases.y));
      }
    }
  }

  __device__ __forceinline__ void finish(const Pairs& pairs) const {
    if (product_.gated) {
      for_each_result(pairs, [&](uint16_t* to, int tile, float gate, float up) {
        to[tile * 8] = narrow_one<kType>(gated(product_, gate, up));
      });
    } else {
      for_each_result(pairs, [&](uint16_t* to, int tile, float low, float high) {
        to[tile * gemm::kTileRows] = narrow_one<kType>(ungated(product_, low));
        to[tile * gemm::kTileRows + 8] = narrow_one<kType>(ungated(product_, high));
      });
    }
  }

  __device__ __forceinline__ void write(const Pairs& pairs) const {
    const int tile_pieces = product_.gated ? 1 : 2;
    const int pieces = Shape::kBlockTiles * tile_pieces;
    const int piece = threadIdx.x % pieces;
    const int column = (first_tile_ * tile_pieces + piece) * kChunk;
    if (column >= product_.out.rows.width) return;
    auto* out = static_cast<uint16_t*>(product_.out.rows.data) + column;
    const auto* results = reinterpret_cast<const uint16_t*>(ring_) + piece * kChunk;
#pragma unroll 4
    for (int i = threadIdx.x / pieces; i < group_.count; i += Shape::kThreads / pieces) {
      *reinterpret_cast<uint4*>(out + start_of(product_.out, product_.grouping, pairs.numbers[i])) =
          *reinterpret_cast<const uint4*>(results + i * kResultStride);
    }
  }

  const Product& product_;
  Group group_;
  int first_tile_;
  std::byte* ring_;
  Weights weights_;
  uint32_t inputs_[kInputCopies];  // In pieces.
  float sums_[Shape::kTiles][Shape::kOctets][4] = {};
};

// Neighbouring blocks share a group, and neighbouring groups a matrix, so both are read again from L2.
template <DType kType, typename Shape, typename Weights>
__global__ void __launch_bounds__(Shape::kThreads) grouped_mma(const __grid_constant__ Product product) {
  using Block = GroupBlock<kType, Shape, Weights>;
  extern __shared__ __align__(128) std::byte ring[];
  __shared__ typename Block::Pairs pairs;
  const int row_blocks = Shape::row_blocks(product);
  allow_next_kernel();
  wait_for_inputs();
  const Group group = group_at(product.grouping, blockIdx.x / row_blocks);
  if (group.count == 0) return;
  Block(product, group, blockIdx.x % row_blocks * Shape::kBlockTiles, ring).run(pairs);
}

template <DType kType, typename Shape, typename Weights>
void launch_blocks(const Queue& queue, const Product& product) {
  const dim3 grid(Shape::row_blocks(product) * product.grouping.group_bound());
  constexpr size_t kSharedBytes = Shape::kStages * GroupBlock<kType, Shape, Weights>::kStageBytes;
  launch(queue, grouped_mma<kType, Shape, Weights>, {grid, dim3(Shape::kThreads), kSharedBytes}, product);
}

}  // namespace quire::cuda::grouped
