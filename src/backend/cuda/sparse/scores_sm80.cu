#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/sparse/choice.h"
#include "backend/cuda/sparse/entries.cuh"
#include "backend/cuda/tensor_core.cuh"

// A warp loads 32 keys straight into registers, as the rows of two products whose columns are heads. A few tokens'
// queries wait in shared memory. A lane takes eight neighbouring elements of each 32, of keys and queries alike, which
// changes the order of a sum and nothing else.
namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlockKeys = kThreads / kWarp * kScoreStep;
constexpr int kMaxSteps = kMaxScoredSize / kScoreStep;
constexpr int kTileHeads = 8;
constexpr int kMaxTileTokens = 8;
constexpr int kLaneKeys = 4;  // Lane 4g + t holds parts of keys g, g + 8, g + 16 and g + 24.

constexpr int head_tiles(const ChoiceArguments& op) { return (op.heads + kTileHeads - 1) / kTileHeads; }

struct Keys {
  uint4 operands[2][2 * kMaxSteps];
  float scales[kLaneKeys];
};

// The last entry stands in for those after it, whose pages may not exist.
template <DType kType>
__device__ __forceinline__ Keys load_keys(const CacheLayout& cache, const int32_t* pages, int first, int entries) {
  const int lane = threadIdx.x % kWarp;
  Keys keys;
  const std::byte* rows[kLaneKeys];
#pragma unroll
  for (int r = 0; r < kLaneKeys; ++r) {
    const int position = last_position_of(min(first + 8 * r + lane / 4, entries - 1), cache.stride);
    const Entry entry(cache, pages[position / kPageTokens], 0, position);
    rows[r] = entry.key;
    keys.scales[r] = entry.key_scale(cache);
  }
  const auto load_as = [&]<DType kCache>(TypeTag<kCache>) {
    Chunk<kCache> codes[kLaneKeys][kMaxSteps] = {};
#pragma unroll
    for (int i = 0; i < kLaneKeys * kMaxSteps; ++i) {
      const int step = i % kMaxSteps;
      if (step * kScoreStep >= cache.head_size) continue;
      codes[i / kMaxSteps][step] = reinterpret_cast<const Chunk<kCache>*>(rows[i / kMaxSteps])[4 * step + lane % 4];
    }
#pragma unroll
    for (int i = 0; i < 2 * kMaxSteps; ++i) {
      const int half = i / kMaxSteps;
      const int step = i % kMaxSteps;
      const uint4 upper = as_operand<kType>(codes[2 * half][step], 1);
      const uint4 lower = as_operand<kType>(codes[2 * half + 1][step], 1);
      keys.operands[half][2 * step] = {upper.x, lower.x, upper.y, lower.y};
      keys.operands[half][2 * step + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
  };
  if (cache.type == kType) {
    load_as(TypeTag<kType>{});
  } else if (cache.type == DType::i8) {
    load_as(TypeTag<DType::i8>{});
  } else {
    load_as(TypeTag<DType::f8_e4m3>{});
  }
  return keys;
}

// The queries lie as [token][tile of heads][step][lane], and the weights as [token][head]. Both are padded with zeros.
template <DType kType>
__device__ __forceinline__ void load_queries(const ChoiceArguments& op, int first_token, int tokens, uint4* queries,
                                             float* weights) {
  const int tiles = head_tiles(op);
  const int lane = threadIdx.x % kWarp;
  for (int index = threadIdx.x / kWarp; index < tokens * tiles * kMaxSteps; index += kThreads / kWarp) {
    const int head = index / kMaxSteps % tiles * kTileHeads + lane / 4;
    const int column = index % kMaxSteps * kScoreStep + lane % 4 * kChunk;
    const bool exists = head < op.heads && column < op.cache.head_size;
    const int token = first_token + index / kMaxSteps / tiles;
    start_copy(shared_address(queries + index * kWarp + lane),
               &element<kType>(op.query, token, exists ? head * op.cache.head_size + column : 0), exists ? 16 : 0);
  }
  end_copy_group();
  for (int index = threadIdx.x; index < tokens * tiles * kTileHeads; index += kThreads) {
    const int head = index % (tiles * kTileHeads);
    const int token = first_token + index / (tiles * kTileHeads);
    weights[index] = head >= op.heads ? 0.0F : op.weights.data == nullptr ? 1.0F : load_float(op.weights, token, head);
  }
}

// For each of a lane's keys, its products with heads 2t and 2t + 1 of a tile.
struct Dots {
  float halves[2][4] = {};

  __device__ __forceinline__ float at(int key, int head) const { return halves[key / 2][key % 2 * 2 + head]; }
};

template <DType kType>
__device__ __forceinline__ Dots multiply(const Keys& keys, const uint4* tile) {
  Dots dots;
#pragma unroll
  for (int step = 0; step < kMaxSteps; ++step) {
    const uint4 query = tile[step * kWarp + threadIdx.x % kWarp];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      mma<kType>(dots.halves[half], keys.operands[half][2 * step], query.x, query.y);
      mma<kType>(dots.halves[half], keys.operands[half][2 * step + 1], query.z, query.w);
    }
  }
  return dots;
}

// `seen` of the warp's keys are in the token's sight.
template <DType kType>
__device__ __forceinline__ void sum_heads(const Keys& keys, const uint4* queries, const float* weights, int tiles,
                                          int seen, float* scores) {
  const int lane = threadIdx.x % kWarp;
  float sums[kLaneKeys] = {};
#pragma unroll 2
  for (int tile = 0; tile < tiles; ++tile) {
    const Dots dots = multiply<kType>(keys, queries + tile * kMaxSteps * kWarp);
    const float2 pair = reinterpret_cast<const float2*>(weights)[tile * 4 + lane % 4];
#pragma unroll
    for (int r = 0; r < kLaneKeys; ++r) {
      sums[r] = fmaf(pair.y, fmaxf(dots.at(r, 1), 0.0F), fmaf(pair.x, fmaxf(dots.at(r, 0), 0.0F), sums[r]));
    }
  }
  float own = 0;
#pragma unroll
  for (int r = 0; r < kLaneKeys; ++r) {
    const float score = reduce_lanes<4>(sums[r], Sum{}) * keys.scales[r];
    if (r == lane % 4) own = score;
  }
  const int key = lane % 4 * 8 + lane / 4;
  if (key < seen) scores[key] = own;
}

template <DType kType>
__device__ __forceinline__ void keep_greatest(const Keys& keys, const uint4* queries, int heads, int seen,
                                              float* scores, size_t pitch) {
  const int lane = threadIdx.x % kWarp;
  for (int tile = 0; tile * kTileHeads < heads; ++tile) {
    const Dots dots = multiply<kType>(keys, queries + tile * kMaxSteps * kWarp);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float greatest = -INFINITY;
#pragma unroll
      for (int r = 0; r < kLaneKeys; ++r) {
        if (8 * r + lane / 4 < seen) greatest = fmaxf(greatest, dots.at(r, i) * keys.scales[r]);
      }
#pragma unroll
      for (int distance = 4; distance < kWarp; distance *= 2) {
        greatest = fmaxf(greatest, __shfl_xor_sync(kAllLanes, greatest, distance));
      }
      const int head = tile * kTileHeads + 2 * lane + i;
      if (lane < 4 && head < heads) scores[head * pitch] = greatest;
    }
  }
}

// A thread's key among the block's first, which need not wait for the queries.
__device__ __forceinline__ void prefetch_key(const ChoiceArguments& op, const BatchTokens& batch, int token) {
  const int sequence = batch.sequence_of[token];
  const int own = batch.positions[token];
  const int index = blockIdx.x * kBlockKeys + threadIdx.x;
  if (sequence < 0 || !op.candidates.need_scores(own) || index >= op.candidates.entries_at(own)) return;
  const int position = last_position_of(index, op.cache.stride);
  const int page = batch.pages[batch.sequences[sequence].page_table(op.cache.group) + position / kPageTokens];
  Entry(op.cache, page, 0, position).prefetch(op.cache, 1);
}

// A block takes `tile_tokens` tokens, one sequence's at a time, and every gridDim.x-th run of their keys.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 2)
    score_keys(const __grid_constant__ ChoiceArguments op, const __grid_constant__ ChoicePart part, BatchTokens batch,
               int tile_tokens) {
  extern __shared__ uint4 queries[];
  alignas(8) __shared__ float weights[kMaxScoredHeads];
  allow_next_kernel();
  const int tiles = head_tiles(op);
  const int tile_first = part.first_token + static_cast<int>(blockIdx.y) * tile_tokens;
  const int tile_end = min(tile_first + tile_tokens, part.first_token + part.tokens);
  if (tile_tokens == 1) prefetch_key(op, batch, tile_first);
  wait_for_inputs();

  for (int first = tile_first, end = first; first < tile_end; first = end) {
    const int sequence = batch.sequence_of[first];
    while (end < tile_end && batch.sequence_of[end] == sequence) ++end;
    const int first_position = batch.positions[first];
    const int last_position = first_position + end - first - 1;
    const int entries = op.candidates.entries_at(last_position);
    const int block_first = static_cast<int>(blockIdx.x) * kBlockKeys;
    if (sequence < 0 || !op.candidates.need_scores(last_position) || block_first >= entries) continue;

    const int32_t* pages = batch.pages + batch.sequences[sequence].page_table(op.cache.group);
    __syncthreads();
    load_queries<kType>(op, first, end - first, queries, weights);
    await_copies<0>();
    for (int key = block_first + threadIdx.x / kWarp * kScoreStep; key < entries; key += gridDim.x * kBlockKeys) {
      const Keys keys = load_keys<kType>(op.cache, pages, key, entries);
      for (int token = 0; token < end - first; ++token) {
        const int seen = op.candidates.entries_at(first_position + token) - key;
        if (seen <= 0) continue;
        const uint4* own = queries + token * tiles * kMaxSteps * kWarp;
        float* scores = part.scores + (first + token - part.first_token) * op.choices() * part.score_pitch;
        if (op.by_head) {
          keep_greatest<kType>(keys, own, op.heads, seen, scores + key / kScoreStep, part.score_pitch);
        } else {
          sum_heads<kType>(keys, own, weights + token * tiles * kTileHeads, tiles, seen, scores + key);
        }
      }
    }
  }
}

}  // namespace

void launch_tensor_scores(const ForwardPass& pass, const ChoiceArguments& arguments, const ChoicePart& part) {
  const int padded_heads = head_tiles(arguments) * kTileHeads;
  const int mean_run = (pass.tokens + pass.sequences - 1) / pass.sequences;
  const int tile_tokens = std::min({kMaxTileTokens, kMaxScoredHeads / padded_heads, mean_run});
  const int tiles = (part.tokens + tile_tokens - 1) / tile_tokens;
  const int runs = (arguments.candidates.entries_at(part.last_position) + kBlockKeys - 1) / kBlockKeys;
  // Even in a large batch, one deep sequence among shallow ones has several blocks.
  const dim3 grid(std::min(runs, std::max(2 * arguments.multiprocessors / tiles, 16)), tiles);
  const size_t shared_bytes = sizeof(uint16_t) * tile_tokens * padded_heads * kMaxScoredSize;
  launch(pass.queue, arguments.query.type == DType::bf16 ? score_keys<DType::bf16> : score_keys<DType::f16>,
         {grid, kThreads, shared_bytes}, arguments, part, pass.batch, tile_tokens);
}

}  // namespace quire::cuda
