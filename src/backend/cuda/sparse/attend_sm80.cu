#include <algorithm>

#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/sparse/entries.cuh"
#include "backend/cuda/sparse/softmax.cuh"
#include "backend/cuda/tensor_core.cuh"

// Tokens choose different keys, so the rows of a product are one token's heads. A block gathers a segment of keys into
// shared memory and computes its result from nothing. Results are merged in order by one formula, in registers or by a
// second kernel, so both ways give the same bits.
namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kSide = 16;  // Of an operand.
constexpr int kKeyGroups = kSegmentKeys / kSide;
constexpr int kWarpColumnGroups = kMaxSparseValueSize / kSide / kWarps;
constexpr int kFoundSegments = kThreads / kSegmentKeys;
constexpr int kRowThreads = 8;                  // They read a whole line of the cache at once.
constexpr int kWeightPitch = kSegmentKeys + 8;  // Like the keys' pitch, an odd number of 16-byte cells.

template <int kTiles>
struct Shared {
  static constexpr int kHeads = kTiles * kSparseTileHeads;

  alignas(16) uint16_t weights[kHeads][kWeightPitch];
  alignas(16) float greatest[kHeads][kKeyGroups];
  alignas(16) float sums[kHeads][kKeyGroups];
  // Several segments' keys are found at once, since that takes two dependent loads.
  const std::byte* found[kThreads];
  float scales[kThreads][2];
  bool present[2][kSegmentKeys];

  __device__ __forceinline__ float greatest_of(int head) const {
    const float4 all = *reinterpret_cast<const float4*>(greatest[head]);
    return fmaxf(fmaxf(all.x, all.y), fmaxf(all.z, all.w));
  }
  __device__ __forceinline__ float sum_of(int head) const {
    const float4 all = *reinterpret_cast<const float4*>(sums[head]);
    return (all.x + all.y) + (all.z + all.w);
  }
};
static_assert(sizeof(Shared<1>) <= sparse_static_bytes(1) && sizeof(Shared<2>) <= sparse_static_bytes(2));

template <DType kType>
__device__ __forceinline__ uint32_t pack(float low, float high) {
  return narrow_one<kType>(low) | uint32_t{narrow_one<kType>(high)} << 16;
}

__device__ __forceinline__ uint4 load_operand(uint32_t from) {
  uint32_t words[4];
  load_matrices<false>(from, words);
  return {words[0], words[1], words[2], words[3]};
}

// kRowThreads neighbours copy one row. One that is absent becomes zeros.
template <DType kType>
__device__ __forceinline__ void fetch_row(const CacheLayout& cache, const std::byte* from, float scale, uint4* to) {
  const int first = threadIdx.x % kRowThreads;
  const int cells = cache.head_size / kChunk;
  if (from == nullptr) {
    for (int cell = first; cell < cells; cell += kRowThreads) to[cell] = {};
  } else if (cache.type == kType) {
    const uint32_t address = shared_address(to);
#pragma unroll 3
    for (int cell = first; cell < cells; cell += kRowThreads) start_copy(address + 16 * cell, from + 16 * cell, 16);
  } else {
    with_type<DType::f8_e4m3, DType::i8>(cache.type, [&]<DType kCache>(TypeTag<kCache>) {
      constexpr int kAtOnce = 9;
      for (int start = first; start < cells; start += kAtOnce * kRowThreads) {
        Chunk<kCache> codes[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          codes[i] = reinterpret_cast<const Chunk<kCache>*>(from)[min(start + i * kRowThreads, cells - 1)];
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          if (start + i * kRowThreads < cells) to[start + i * kRowThreads] = as_operand<kType>(codes[i], scale);
        }
      }
    });
  }
}

// One token's tiles of heads, and every gridDim.y-th of its segments. Its nth segment is its `turn` n.
template <DType kType, int kTiles>
struct Block {
  const SparseArguments& op;
  Shared<kTiles>& shared;
  uint4* cells;  // The queries' rows, and then each stage's keys and values.
  int stages;
  int token;
  int kv_head;
  int first_head;
  int heads;
  KeyList keys;
  const int32_t* pages;
  const int32_t* window_pages;

  __device__ __forceinline__ int pitch() const { return op.cache.head_size / kChunk + 1; }
  __device__ __forceinline__ int segment_of(int turn) const { return blockIdx.y + turn * gridDim.y; }
  __device__ __forceinline__ int stage_of(int turn) const { return turn & (stages - 1); }
  __device__ __forceinline__ uint4* keys_of(int turn) const {
    return cells + (Shared<kTiles>::kHeads + stage_of(turn) * kSegmentKeys * (op.cache.latent ? 1 : 2)) * pitch();
  }
  __device__ __forceinline__ uint4* values_of(int turn) const {
    return keys_of(turn) + (op.cache.latent ? (op.cache.head_size - op.value_size) / kChunk : kSegmentKeys * pitch());
  }

  __device__ __forceinline__ void fetch_queries() const {
    const int size = op.cache.head_size;
    for (int row = threadIdx.x / kWarp; row < Shared<kTiles>::kHeads; row += kWarps) {
      const uint16_t* from = &element<kType>(op.query, token, (first_head + min(row, heads - 1)) * size);
      for (int cell = threadIdx.x % kWarp; cell < size / kChunk; cell += kWarp) {
        start_copy(shared_address(cells + row * pitch() + cell), from + cell * kChunk, 16);
      }
    }
  }

  __device__ __forceinline__ const CacheLayout& cache_of(int index) const {
    return keys.in_window(index) ? op.window_cache : op.cache;
  }
  __device__ __forceinline__ Entry entry_of(int index, int position) const {
    return {cache_of(index), (keys.in_window(index) ? window_pages : pages)[position / kPageTokens], kv_head, position};
  }

  // Those of the first segment's keys that do not depend on the choice.
  __device__ __forceinline__ void prefetch_known_keys() const {
    constexpr int kKeyThreads = kThreads / kSegmentKeys;
    const int index = segment_of(0) * kSegmentKeys + threadIdx.x / kKeyThreads;
    if (index >= keys.size || (!keys.in_window(index) && index < keys.chosen_end)) return;
    entry_of(index, keys.position(index, nullptr)).prefetch(op.cache, kKeyThreads);
  }

  __device__ __forceinline__ void find_keys(int first_turn) const {
    const int index = segment_of(first_turn + threadIdx.x / kSegmentKeys) * kSegmentKeys + threadIdx.x % kSegmentKeys;
    const int position = keys.position(index, op.choice_of(token, kv_head));
    shared.found[threadIdx.x] = nullptr;
    if (position < 0) return;
    const CacheLayout& cache = cache_of(index);
    const Entry entry = entry_of(index, position);
    shared.found[threadIdx.x] = entry.key;
    shared.scales[threadIdx.x][0] = entry.key_scale(cache);
    shared.scales[threadIdx.x][1] = entry.value_scale(cache);
  }

  // A barrier lies between any two calls.
  __device__ __forceinline__ void fetch(int turn) const {
    if (turn % kFoundSegments == 0) {
      find_keys(turn);
      __syncthreads();
    }
#pragma unroll 1
    for (int row = threadIdx.x / kRowThreads; row < kSegmentKeys; row += kThreads / kRowThreads) {
      const int index = turn % kFoundSegments * kSegmentKeys + row;
      const std::byte* key = shared.found[index];
      if (threadIdx.x % kRowThreads == 0) shared.present[stage_of(turn)][row] = key != nullptr;
#pragma unroll 1
      for (int part = 0; part < (op.cache.latent ? 1 : 2); ++part) {
        fetch_row<kType>(op.cache, key == nullptr ? key : key + part * op.cache.values_offset(),
                         shared.scales[index][part], keys_of(turn) + (part * kSegmentKeys + row) * pitch());
      }
    }
    end_copy_group();
  }

  // Leaves the segment's weights, greatest scores and sums in shared memory. A warp takes 16 heads and 16 keys.
  __device__ __forceinline__ void weigh(int turn) const {
    const int lane = threadIdx.x % kWarp;
    const int tile = threadIdx.x / kWarp / kKeyGroups;
    const int group = threadIdx.x / kWarp % kKeyGroups;
    const int first_key = group * kSide + lane % 4 * 2;
    const int upper_head = tile * kSide + lane / 4;
    float scores[2][4] = {};  // [8 keys][mma's layout]
    if (tile < kTiles) {
      const uint32_t query = shared_address(cells + (tile * kSide + lane % 16) * pitch() + lane / 16);
      const uint32_t key =
          shared_address(keys_of(turn) + (group * kSide + lane / 16 * 8 + lane % 8) * pitch() + lane / 8 % 2);
#pragma unroll 4
      for (int step = 0; step < op.cache.head_size / kSide; ++step) {
        const uint4 left = load_operand(query + 32 * step);
        const uint4 right = load_operand(key + 32 * step);
        mma<kType>(scores[0], left, right.x, right.y);
        mma<kType>(scores[1], left, right.z, right.w);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float greatest = RunningSoftmax::kFloor;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float& score = scores[i / 2][2 * half + i % 2];
          const bool is_present = shared.present[stage_of(turn)][first_key + i / 2 * 8 + i % 2];
          score = is_present ? score * (op.scale * RunningSoftmax::kToBase2) : -INFINITY;
          greatest = fmaxf(greatest, score);
        }
        greatest = reduce_lanes<4>(greatest, Greatest{});
        if (lane % 4 == 0) shared.greatest[upper_head + 8 * half][group] = greatest;
      }
    }
    __syncthreads();
    if (tile < kTiles) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int head = upper_head + 8 * half;
        const float greatest = shared.greatest_of(head);
        float sum = 0;
#pragma unroll
        for (int part = 0; part < 2; ++part) {
          const float low = exp2f(scores[part][2 * half] - greatest);
          const float high = exp2f(scores[part][2 * half + 1] - greatest);
          *reinterpret_cast<uint32_t*>(&shared.weights[head][first_key + 8 * part]) = pack<kType>(low, high);
          sum += low + high;
        }
        sum = reduce_lanes<4>(sum, Sum{});
        if (lane % 4 == 0) shared.sums[head][group] = sum;
      }
    }
    __syncthreads();
  }

  // A lane has 2 * kTiles rows of the results, and 2 * kWarpColumnGroups pairs of columns.
  static __device__ __forceinline__ int head_of(int row) { return 8 * row + threadIdx.x % kWarp / 4; }
  static __device__ __forceinline__ int column_of(int pair) {
    return (pair / 2 * kWarps + threadIdx.x / kWarp) * kSide + pair % 2 * 8 + threadIdx.x % 4 * 2;
  }

  // Calls take(row, pair, its two weighted sums of values).
  template <typename Take>
  __device__ __forceinline__ void sum_values(int turn, const Take& take) const {
    const int lane = threadIdx.x % kWarp;
    uint4 weights[kTiles][kKeyGroups];
#pragma unroll
    for (int i = 0; i < kTiles * kKeyGroups; ++i) {
      weights[i / kKeyGroups][i % kKeyGroups] = load_operand(
          shared_address(&shared.weights[i / kKeyGroups * kSide + lane % 16][i % kKeyGroups * kSide + lane / 16 * 8]));
    }
    const uint32_t values = shared_address(values_of(turn) + lane % 16 * pitch() + lane / 16);
#pragma unroll
    for (int columns = 0; columns < kWarpColumnGroups; ++columns) {
      const int first_column = (columns * kWarps + threadIdx.x / kWarp) * kSide;
      if (first_column >= op.value_size) continue;
      float sums[kTiles][2][4] = {};
#pragma unroll
      for (int group = 0; group < kKeyGroups; ++group) {
        uint32_t right[4];
        load_matrices<true>(values + 16 * group * kSide * pitch() + 2 * first_column, right);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          mma<kType>(sums[tile][0], weights[tile][group], right[0], right[1]);
          mma<kType>(sums[tile][1], weights[tile][group], right[2], right[3]);
        }
      }
#pragma unroll
      for (int row = 0; row < 2 * kTiles; ++row) {
#pragma unroll
        for (int part = 0; part < 2; ++part) {
          const float* pair = &sums[row / 2][part][row % 2 * 2];
          take(row, 2 * columns + part, float2{pair[0], pair[1]});
        }
      }
    }
  }

  // Calls body(turn) once each of the block's segments has been weighed.
  template <typename Body>
  __device__ __forceinline__ void for_each_segment(const Body& body) const {
    const auto exists = [&](int turn) { return segment_of(turn) * kSegmentKeys < keys.size; };
    if (!exists(0)) return;
    fetch_queries();
#pragma unroll 1
    for (int turn = 1 - stages; turn < 0 || exists(turn); ++turn) {
      if (stages == 2) await_copies<0>();
      if (stages == 1) __syncthreads();
      if (exists(turn + stages - 1)) fetch(turn + stages - 1);
      if (stages == 1) await_copies<0>();
      if (turn < 0) continue;
      weigh(turn);
      body(turn);
    }
  }
};

__device__ __forceinline__ float* partial_of(const SparseArguments& op, const SparseSpace& space, int token,
                                             int segment, int head) {
  const size_t row = (static_cast<size_t>(token) * space.segments + segment) * op.heads + head;
  return space.partials + row * segment_floats(op.value_size);
}

template <DType kType, int kTiles, bool kSplit>
__global__ void __launch_bounds__(kThreads, kTiles == 1 ? 2 : 1)
    attend_chosen(const __grid_constant__ SparseArguments op, const __grid_constant__ BatchTokens batch,
                  const __grid_constant__ SparseSpace space, int stages) {
  extern __shared__ uint4 cells[];
  __shared__ Shared<kTiles> shared;
  allow_next_kernel();
  constexpr int kHeads = Shared<kTiles>::kHeads;
  constexpr int kRows = 2 * kTiles;
  const int bundles = (op.group + kHeads - 1) / kHeads;
  const int first_in_group = blockIdx.x % bundles * kHeads;
  const int kv_head = blockIdx.x / bundles % op.cache.kv_heads;
  const int token = blockIdx.x / bundles / op.cache.kv_heads;
  const int first_head = kv_head * op.group + first_in_group;
  const int heads = min(kHeads, op.group - first_in_group);
  const int sequence = batch.sequence_of[token];
  if (sequence < 0) return wait_for_inputs();
  const BatchSequence& run = batch.sequences[sequence];
  const Block<kType, kTiles> block{op,
                                   shared,
                                   cells,
                                   stages,
                                   token,
                                   kv_head,
                                   first_head,
                                   heads,
                                   op.rule.at(batch.positions[token]),
                                   batch.pages + run.page_table(op.cache.group),
                                   batch.pages + run.page_table(op.window_cache.group)};
  if constexpr (kSplit) block.prefetch_known_keys();
  wait_for_inputs();

  if constexpr (kSplit) {
    block.for_each_segment([&](int turn) {
      float* partials = partial_of(op, space, token, block.segment_of(turn), first_head);
      const auto at = [&](int head, int column) -> float2& {
        return *reinterpret_cast<float2*>(partials + head * segment_floats(op.value_size) + column);
      };
      const int own = threadIdx.x;
      if (own < heads) at(own, op.value_size) = {shared.greatest_of(own), shared.sum_of(own)};
      block.sum_values(turn, [&](int row, int pair, float2 sums) {
        if (block.head_of(row) < heads) at(block.head_of(row), block.column_of(pair)) = sums;
      });
    });
  } else {
    RunningSoftmax softmaxes[kRows];
    float2 totals[kRows][2 * kWarpColumnGroups] = {};
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      softmaxes[row] = RunningSoftmax::start(op, first_head + min(block.head_of(row), heads - 1));
    }
    block.for_each_segment([&](int turn) {
      RunningSoftmax::Blend blends[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        blends[row] = softmaxes[row].take(shared.greatest_of(block.head_of(row)), shared.sum_of(block.head_of(row)));
      }
      block.sum_values(turn, [&](int row, int pair, float2 sums) {
        float2& total = totals[row][pair];
        total = {blends[row](total.x, sums.x), blends[row](total.y, sums.y)};
      });
    });
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float factor = softmaxes[row].last_factor();
#pragma unroll
      for (int pair = 0; pair < 2 * kWarpColumnGroups; ++pair) {
        if (block.head_of(row) >= heads || block.column_of(pair) >= op.value_size) continue;
        const int column = (first_head + block.head_of(row)) * op.value_size + block.column_of(pair);
        *reinterpret_cast<uint32_t*>(&element<kType>(op.out, token, column)) =
            pack<kType>(totals[row][pair].x * factor, totals[row][pair].y * factor);
      }
    }
  }
}

constexpr int kMergeThreads = 128;

// A thread takes two columns of one head.
template <DType kType>
__global__ void __launch_bounds__(kMergeThreads, 1)
    merge_segments(const __grid_constant__ SparseArguments op, BatchTokens batch, SparseSpace space) {
  constexpr int kAtOnce = 16;
  allow_next_kernel();
  const int token = blockIdx.y;
  const int place = 2 * (blockIdx.x * kMergeThreads + threadIdx.x);
  const int head = place / op.value_size;
  const int segments = (op.rule.at(batch.positions[token]).size + kSegmentKeys - 1) / kSegmentKeys;
  const bool is_idle = batch.sequence_of[token] < 0 || head >= op.heads;
  const float* partials = partial_of(op, space, token, 0, head);
  const int column = place % op.value_size;
  const int step = op.heads * segment_floats(op.value_size);
  RunningSoftmax softmax = RunningSoftmax::start(op, min(head, op.heads - 1));
  wait_for_inputs();
  if (is_idle) return;

  const int pairs = space.rotations.width / 2;
  const int pair = column / 2 - (op.value_size / 2 - pairs);
  const float cosine = pair < 0 ? 1.0F : space.rotations.row(token)[pair];
  const float sine = pair < 0 ? 0.0F : -space.rotations.row(token)[pairs + pair];
  float2 total{};
  for (int first = 0; first < segments; first += kAtOnce) {
    float2 sums[kAtOnce];
    float2 summaries[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float* partial = partials + min(first + i, segments - 1) * step;
      sums[i] = *reinterpret_cast<const float2*>(partial + column);
      summaries[i] = *reinterpret_cast<const float2*>(partial + op.value_size);
    }
    __syncwarp();  // Or the compiler moves each load down to its use, and they wait for each other.
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      RunningSoftmax next = softmax;
      const auto blend = next.take(summaries[i].x, summaries[i].y);
      const float2 blended{blend(total.x, sums[i].x), blend(total.y, sums[i].y)};
      softmax = first + i < segments ? next : softmax;
      total = first + i < segments ? blended : total;
    }
  }
  const float factor = softmax.last_factor();
  const uint32_t both = pack<kType>(total.x * factor, total.y * factor);
  *reinterpret_cast<uint32_t*>(&element<kType>(op.out, token, place)) = both;
  if (space.turned.data == nullptr) return;
  const float first = widen_one<kType>(static_cast<uint16_t>(both));
  const float second = widen_one<kType>(static_cast<uint16_t>(both >> 16));
  *reinterpret_cast<uint32_t*>(&element<kType>(space.turned, token, place)) =
      pair < 0 ? both : pack<kType>(fmaf(first, cosine, -second * sine), fmaf(second, cosine, first * sine));
}

template <DType kType>
void launch_as(const ForwardPass& pass, const SparseArguments& op, const SparseSpace& space) {
  const auto blocks_of = [&](int tiles) {
    return pass.tokens * op.cache.kv_heads * ((op.group + tiles * kSparseTileHeads - 1) / (tiles * kSparseTileHeads));
  };
  const auto fits = [&](int tiles, int stages) {
    return sparse_shared_bytes(op.cache, tiles, stages) + sparse_static_bytes(tiles) <= space.shared_bytes;
  };
  if (pass.tokens <= space.tokens) {
    const dim3 grid(blocks_of(1), std::clamp(2 * space.multiprocessors / blocks_of(1), 1, space.segments));
    launch(pass.queue, attend_chosen<kType, 1, true>, {grid, kThreads, sparse_shared_bytes(op.cache, 1, 1)}, op,
           pass.batch, space, 1);
    const int blocks = (op.heads * op.value_size / 2 + kMergeThreads - 1) / kMergeThreads;
    launch(pass.queue, merge_segments<kType>, {dim3(blocks, pass.tokens), kMergeThreads}, op, pass.batch, space);
    return;
  }
  // Two tiles read each key half as often.
  const int tiles = op.group > kSparseTileHeads && blocks_of(1) > space.multiprocessors && fits(2, 1) ? 2 : 1;
  const int stages = fits(tiles, 2) ? 2 : 1;
  launch(pass.queue, tiles == 2 ? attend_chosen<kType, 2, false> : attend_chosen<kType, 1, false>,
         {dim3(blocks_of(tiles)), kThreads, sparse_shared_bytes(op.cache, tiles, stages)}, op, pass.batch, space,
         stages);
}

}  // namespace

void launch_tensor_sparse_attention(const ForwardPass& pass, const SparseArguments& arguments,
                                    const SparseSpace& space) {
  with_type<DType::bf16, DType::f16>(arguments.out.type,
                                     [&]<DType kType>(TypeTag<kType>) { launch_as<kType>(pass, arguments, space); });
}

}  // namespace quire::cuda
