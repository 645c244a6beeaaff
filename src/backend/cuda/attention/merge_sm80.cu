#include <algorithm>

#include "backend/cuda/attention/tile.cuh"
#include "backend/cuda/dependent_launch.cuh"

// Folds the tiles of tokens that several blocks shared. Tiles must fold in order, but columns are independent, so the
// blocks of all of a token's pieces share out its columns.
namespace quire::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kManyPieces = 48;

// Lane i brings the greatest score of the ith tile of a run, and gets the greatest up to that tile.
template <int kRun>
__device__ __forceinline__ float running_greatest(float greatest) {
#pragma unroll
  for (int distance = 1; distance < kRun; distance *= 2) {
    greatest = fmaxf(greatest, __shfl_up_sync(kAllLanes, greatest, distance));
  }
  return greatest;
}

// The factors of a lane's tile, where `before` is the greatest score before the run.
__device__ __forceinline__ FoldFactors factors_of(const Normaliser& tile, float running, float before) {
  const float earlier = __shfl_up_sync(kAllLanes, running, 1);
  Normaliser total{threadIdx.x % kWarp == 0 ? before : fmaxf(before, earlier)};
  return FoldFactors::of(Fold(total, tile));
}

// One head's tiles. Those past the last read as tiles that fold in as nothing.
struct Tiles {
  const float* first;
  int stride;
  int count;

  template <typename T>
  __device__ __forceinline__ T read(int tile, int column) const {
    return tile < count ? *reinterpret_cast<const T*>(first + static_cast<size_t>(tile) * stride + column) : T{};
  }
};

class Merge {
 public:
  __device__ __forceinline__ Merge(const AttentionArguments& op, const float* partials, const DecodeItem& item,
                                   int tiles)
      : op_(op), partials_(partials), item_(item), tiles_(tiles), size_(op.value_size) {}

  __device__ __forceinline__ void run() const {
    const bool has_spare_blocks = item_.pieces >= kManyPieces || blocks() * kMergedColumns >= op_.out.width;
    if (has_spare_blocks || size_ % (4 * kWarp) != 0) return by_blocks();
    tiles_ <= 4 && size_ % (8 * kWarp) == 0 ? by_warps<2, 4>() : by_warps<1, 16>();
  }

 private:
  // For a token of few pieces. A warp takes kGroups groups of 128 columns, and loads kInFlight tiles at once.
  template <int kGroups, int kInFlight>
  __device__ __forceinline__ void by_warps() const {
    constexpr int kGroupColumns = 4 * kWarp;
    constexpr int kColumns = kGroups * kGroupColumns;
#pragma unroll 1
    for (int start = (warp() * blocks() + block()) * kColumns; start < op_.out.width;
         start += kWarps * blocks() * kColumns) {
      const int head = start / size_;
      const int column = start % size_ + lane() * 4;
      const Tiles tiles = tiles_of(head);
      Normaliser total;
      float4 sums[kGroups] = {};
#pragma unroll 1
      for (int first = 0; first < tiles_; first += kInFlight) {
        const auto own = tiles.read<Normaliser>(first + lane() % kInFlight, size_);
        float4 values[kInFlight][kGroups];
#pragma unroll
        for (int i = 0; i < kInFlight * kGroups; ++i) {
          values[i / kGroups][i % kGroups] =
              tiles.read<float4>(first + i / kGroups, column + i % kGroups * kGroupColumns);
        }
        const float running = running_greatest<kInFlight>(own.greatest);
        const FoldFactors factors = factors_of(own, running, total.greatest);
        total.greatest = fmaxf(total.greatest, of_lane(running, kInFlight - 1));
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (i % 4 == 0 && first + i >= tiles_) break;
          const FoldFactors fold{of_lane(factors.decay, i), of_lane(factors.weight, i)};
          total.sum = fold(total.sum, of_lane(own.sum, i));
#pragma unroll
          for (int group = 0; group < kGroups; ++group) {
            float4& four = sums[group];
            const float4& tile = values[i][group];
            four = {fold(four.x, tile.x), fold(four.y, tile.y), fold(four.z, tile.z), fold(four.w, tile.w)};
          }
        }
      }
      const Finish finish(op_, head, total);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const float4& four = sums[group];
        uint32_t* results = result_of(head, column + group * kGroupColumns);
        *reinterpret_cast<uint2*>(results) = {finish(four.x, four.y), finish(four.z, four.w)};
      }
    }
  }

  // A token of many pieces has blocks to spare, and is bound by the wait for each load. So a block takes 64 columns.
  // Its warps load 32 tiles each, all at once, and then fold them in turn.
  __device__ __forceinline__ void by_blocks() const {
    constexpr int kColumns = kMergedColumns;
    __shared__ float greatests[kWarps];
    __shared__ float4 folds[kWarps][kWarp];  // A tile's decay, weight and sum of weights.
    __shared__ float4 relay[kWarp];          // A lane's two columns so far, and the sum of weights.
#pragma unroll 1
    for (int start = block() * kColumns; start < op_.out.width; start += blocks() * kColumns) {
      const int head = start / size_;
      const int column = start % size_ + lane() * 2;
      const Tiles tiles = tiles_of(head);
      float greatest = kLowestScore;
      if (warp() == 0) relay[lane()] = {};
#pragma unroll 1
      for (int first = 0; first < tiles_; first += kThreads) {
        const auto own = tiles.read<Normaliser>(first + threadIdx.x, size_);
        float2 values[kWarp];
#pragma unroll
        for (int i = 0; i < kWarp; ++i) values[i] = tiles.read<float2>(first + warp() * kWarp + i, column);
        const float running = running_greatest<kWarp>(own.greatest);
        if (lane() == kWarp - 1) greatests[warp()] = running;
        __syncthreads();
        float before = greatest;
#pragma unroll
        for (int other = 0; other < kWarps; ++other) {
          greatest = fmaxf(greatest, greatests[other]);
          if (other < warp()) before = greatest;
        }
        const FoldFactors factors = factors_of(own, running, before);
        folds[warp()][lane()] = {factors.decay, factors.weight, own.sum};
        __syncwarp();
#pragma unroll 1
        for (int turn = 0; turn < kWarps && first + turn * kWarp < tiles_; ++turn) {
          if (turn == warp()) {
            float4 sums = relay[lane()];
#pragma unroll
            for (int i = 0; i < kWarp; ++i) {
              const float4 tile = folds[turn][i];
              const FoldFactors fold{tile.x, tile.y};
              sums = {fold(sums.x, values[i].x), fold(sums.y, values[i].y), fold(sums.z, tile.z)};
            }
            relay[lane()] = sums;
          }
          __syncthreads();
        }
      }
      if (warp() == 0) {
        const float4 sums = relay[lane()];
        *result_of(head, column) = Finish(op_, head, {greatest, sums.z})(sums.x, sums.y);
      }
    }
  }

  static __device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }
  static __device__ __forceinline__ int warp() { return threadIdx.x / kWarp; }
  static __device__ __forceinline__ float of_lane(float value, int lane) { return __shfl_sync(kAllLanes, value, lane); }
  __device__ __forceinline__ int blocks() const { return item_.pieces * gridDim.x; }
  __device__ __forceinline__ int block() const { return item_.piece * gridDim.x + blockIdx.x; }

  __device__ __forceinline__ Tiles tiles_of(int head) const {
    const size_t first = static_cast<size_t>(item_.first_partial) * op_.heads + head;
    return {partials_ + first * partial_floats(size_), op_.heads * partial_floats(size_), tiles_};
  }

  __device__ __forceinline__ uint32_t* result_of(int head, int column) const {
    uint16_t* row = static_cast<uint16_t*>(op_.out.data) + static_cast<size_t>(item_.row) * op_.out.stride;
    return reinterpret_cast<uint32_t*>(row + head * size_ + column);
  }

  const AttentionArguments& op_;
  const float* partials_;
  const DecodeItem& item_;
  int tiles_;
  int size_;
};

__global__ void __launch_bounds__(kThreads, 2)
    merge_tiles(const __grid_constant__ AttentionArguments op, const float* partials, BatchTokens batch,
                const DecodeItem* items) {
  allow_next_kernel();
  const DecodeItem item = items[blockIdx.y];
  const int keys = item.pieces > 1 ? op.keys_end(batch.sequences[item.sequence], batch.positions[item.row]) : 0;
  const int tiles = (keys + kTileKeys - 1) / kTileKeys;
  wait_for_inputs();
  // The decode kernel of a cache that is not latent finishes a lone tile itself.
  if (tiles > (op.cache.latent ? 0 : 1)) Merge(op, partials, item, tiles).run();
}

}  // namespace

void launch_merge(const ForwardPass& pass, const AttentionArguments& arguments, const float* partials) {
  // A large batch has few shared tokens, and its idle blocks cost more than their help would save.
  const int least_blocks = pass.tokens > 64 ? 1 : (arguments.cache.latent ? 2 : 4);
  const dim3 grid(std::max((arguments.heads + 15) / 16, least_blocks), pass.attention->decode_count);
  launch(pass.queue, merge_tiles, {grid, kThreads}, arguments, partials, pass.batch, pass.attention->decode_items);
}

}  // namespace quire::cuda
