#include "backend/cuda/attention/tile.cuh"
#include "backend/cuda/dependent_launch.cuh"

// A block walks a run of one token's tiles for one KV head. Each of its warps scores a quarter of the keys and then
// weighs a quarter of the columns. Where a token has several blocks, the last to finish folds their tiles,
// unless that is left to a kernel of its own.
namespace quire::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kBundle = 8;  // Query heads at a time: mma's upper rows.
constexpr int kPrefetchingBlocks = 256;

template <DType kCache, int kSize>
struct Shared {
  std::byte keys[Panel<kCache, kSize>::kBytes];
  std::byte values[Panel<kCache, kOutColumns<kSize>>::kBytes];
  uint4 weights[kWarps][kWarp];
  float4 greatest[kWarp];  // For each lane, what each warp found.
  float4 sums[kWarp];
};

template <DType kCache, int kSize>
constexpr size_t kSharedBytes = sizeof(Shared<kCache, kSize>) + (kHasPeaks<kCache> ? 2 * kTileKeys * sizeof(float) : 0);

// A block's piece of work.
struct Unit {
  DecodeItem item;
  int first_head;
  int heads;
  int first_column;
  int first_key;  // The token's, as are the next three.
  int keys_end;
  int first_tile;
  int tiles;

  __device__ float* partial(const AttentionArguments& op, const DecodeSpace& space, int tile, int head) const {
    const size_t index = static_cast<size_t>(item.first_partial + tile) * op.heads + first_head + head;
    return space.partials + index * partial_floats(op.cache.head_size);
  }
};

// Scores a tile and leaves its weights in `shared`. It has a barrier, after which it calls release_keys().
template <DType kCache, int kSize, typename Release>
__device__ __forceinline__ float find_weights(const AttentionArguments& op, const Unit& unit, int tile,
                                              const uint2 (&query)[kSize / 16], Shared<kCache, kSize>& shared,
                                              const Release& release_keys) {
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int first_key = tile * kTileKeys + warp * kQuarterKeys;
  const float* peaks = reinterpret_cast<const float*>(&shared + 1) + warp * kQuarterKeys;
  Quarter<kCache> scores;
  scores.template score<kSize>(shared_address(shared.keys) + warp * kQuarterKeys * Panel<kCache, kSize>::kPitch,
                               [&](int step) { return operand_of(query[step], {}); });
  scores.scale(0, scores.load_peaks(peaks));
  const auto value_peaks = scores.load_peaks(peaks + kTileKeys);
  if (op.soft_cap > 0) scores.cap(0, op);
  scores.keep_only(0, unit.first_key - first_key, unit.keys_end - first_key);
  (&shared.greatest[lane].x)[warp] = scores.greatest(0);
  __syncthreads();
  release_keys();

  const float factor = score_factor<kCache>(op);
  const float greatest = tile_greatest(shared.greatest[lane], factor);
  (&shared.sums[lane].x)[warp] = scores.weigh(0, factor, greatest);
  scores.scale(0, value_peaks);
  const uint2 first = scores.operand(0, 0);
  const uint2 second = scores.operand(0, 1);
  shared.weights[warp][lane] = {first.x, first.y, second.x, second.y};
  return greatest;
}

// Each thread takes four columns of one head.
template <int kSize>
__device__ __forceinline__ void fold_partials(const AttentionArguments& op, const DecodeSpace& space,
                                              const Unit& unit) {
  constexpr int kInFlight = 10;
#pragma unroll 1
  for (int at = 4 * threadIdx.x; at < unit.heads * kSize; at += 4 * kThreads) {
    const int head = at / kSize;
    const int column = at % kSize;
    if (column >= op.cache.head_size) continue;
    const float* first = unit.partial(op, space, 0, head);
    const int stride = op.heads * partial_floats(op.cache.head_size);
    Normaliser total;
    float4 sums = {};
#pragma unroll 1
    for (int done = 0; done < unit.tiles; done += kInFlight) {
      float2 normalisers[kInFlight];
      float4 values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const float* from = first + min(done + i, unit.tiles - 1) * stride;
        normalisers[i] = __ldcg(reinterpret_cast<const float2*>(from + op.cache.head_size));
        values[i] = __ldcg(reinterpret_cast<const float4*>(from + column));
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (done + i >= unit.tiles) break;
        const Fold fold(total, {normalisers[i].x, normalisers[i].y});
        sums = {fold(sums.x, values[i].x), fold(sums.y, values[i].y), fold(sums.z, values[i].z),
                fold(sums.w, values[i].w)};
      }
    }
    const Finish finish(op, unit.first_head + head, total);
    *reinterpret_cast<uint2*>(head_in(op, op.out, unit.item.row, unit.first_head + head) + column) = {
        finish(sums.x, sums.y), finish(sums.z, sums.w)};
  }
}

template <DType kCache, int kSize>
__global__ void __launch_bounds__(kThreads, kHasPeaks<kCache> ? 4 : 3)
    decode_attention(AttentionArguments op, BatchTokens batch, const DecodeItem* items, DecodeSpace space) {
  constexpr int kColumns = kOutColumns<kSize>;
  constexpr int kRuns = kColumns / 16 / kWarps;
  constexpr int kSplits = kSize / kColumns;
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<kCache, kSize>*>(memory);
  allow_next_kernel();
  op.cache.type = kCache;  // Makes the layout's sizes constants.

  const int bundles = (op.group + kBundle - 1) / kBundle;
  const int kv_head = blockIdx.x / kSplits / bundles % op.cache.kv_heads;
  const int in_group = blockIdx.x / kSplits % bundles * kBundle;
  Unit unit{items[blockIdx.x / kSplits / bundles / op.cache.kv_heads], kv_head * op.group + in_group,
            min(kBundle, op.group - in_group), static_cast<int>(blockIdx.x % kSplits * kColumns)};
  const BatchSequence& sequence = batch.sequences[unit.item.sequence];
  const int position = batch.positions[unit.item.row];
  unit.first_key = op.cache.retention.first_visible(position);
  unit.keys_end = op.keys_end(sequence, position);
  unit.first_tile = unit.first_key / kTileKeys;
  unit.tiles = (unit.keys_end - 1) / kTileKeys + 1 - unit.first_tile;
  const int pieces = min(unit.item.pieces, unit.tiles);
  // Spare blocks leave without waiting, and so make room for the next kernel. Some block is never spare.
  if (unit.item.piece >= pieces) return;
  const int begin = unit.first_tile + unit.tiles * unit.item.piece / pieces;
  const int end = unit.first_tile + unit.tiles * (unit.item.piece + 1) / pieces;

  const TileSource<kCache, kWarps> source(op.cache, batch.pages + sequence.page_table(op.cache.group), kv_head,
                                          unit.first_key, unit.keys_end);
  auto next = source.find(begin);
  const auto fetch_keys = [&](bool wanted) {
    if (wanted) {
      source.template fetch_keys<kSize>(next, shared_address(shared.keys));
      source.fetch_peaks(next, reinterpret_cast<const float*>(&shared + 1));
    }
    end_copy_group();
  };
  if (blockIdx.x < kPrefetchingBlocks) source.prefetch(next);
  const int lane = threadIdx.x % kWarp;
  const int head = lane / 4;
  float* partial = pieces > 1 && head < unit.heads ? unit.partial(op, space, begin - unit.first_tile, head) : nullptr;
  const auto column_of = [&](int run, int pair) {
    return unit.first_column + (threadIdx.x / kWarp * kRuns + run) * 16 + pair_column<kCache>(pair);
  };
  wait_for_inputs();

  fetch_keys(true);
  uint2 query[kSize / 16];
  load_query<kCache>(op, head < unit.heads ? head_in(op, op.query, unit.item.row, unit.first_head + head) : nullptr,
                     query);
  Normaliser total;
  float2 sums[kRuns][2] = {};
#pragma unroll 1
  for (int tile = begin; tile < end; ++tile) {
    source.template fetch_values<kColumns>(next, shared_address(shared.values), unit.first_column);
    end_copy_group();
    next = source.find(tile + 1);
    await_copies<1>();
    const float greatest = find_weights(op, unit, tile, query, shared, [&] { fetch_keys(tile + 1 < end); });
    await_copies<1>();

    const Normaliser normaliser{greatest, tile_sum(shared.sums[lane])};
    const Fold fold(total, normaliser);
    uint4 weights[kTileSteps];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const uint4 both = shared.weights[warp][lane];
      weights[2 * warp] = operand_of({both.x, both.y}, {});
      weights[2 * warp + 1] = operand_of({both.z, both.w}, {});
    }
    float products[kRuns][2][4];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      weigh_values<kCache, kColumns>(weights, shared_address(shared.values), threadIdx.x / kWarp * kRuns + run,
                                     products[run]);
    }
    const bool saves = partial != nullptr;
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      const float2 product = {products[i / 2][i % 2][0], products[i / 2][i % 2][1]};
      float2& sum = sums[i / 2][i % 2];
      sum = {fold(sum.x, product.x), fold(sum.y, product.y)};
      const int column = column_of(i / 2, i % 2);
      if (saves && column < op.cache.head_size) *reinterpret_cast<float2*>(partial + column) = product;
    }
    if (saves && column_of(0, 0) == 0) {
      *reinterpret_cast<float2*>(partial + op.cache.head_size) = {normaliser.greatest, normaliser.sum};
    }
    if (saves) partial += op.heads * partial_floats(op.cache.head_size);
    if (tile + 1 < end) __syncthreads();
  }

  if (pieces > 1) {
    if (space.arrivals == nullptr) return;
    unsigned* arrivals = space.arrivals + unit.item.row * op.heads + unit.first_head;
    if (arrive_last(arrivals, pieces * kSplits)) fold_partials<kSize>(op, space, unit);
  } else if (head < unit.heads) {
    const Finish finish(op, unit.first_head + head, total);
    uint16_t* out = head_in(op, op.out, unit.item.row, unit.first_head + head);
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      const int column = column_of(i / 2, i % 2);
      const float2 sum = sums[i / 2][i % 2];
      if (column < op.cache.head_size) *reinterpret_cast<uint32_t*>(out + column) = finish(sum.x, sum.y);
    }
  }
}

}  // namespace

void launch_decode_attention(const ForwardPass& pass, const AttentionArguments& arguments, const DecodeSpace& space) {
  with_tile_shape(arguments.cache, [&]<DType kCache, int kSize>(TypeTag<kCache>, std::integral_constant<int, kSize>) {
    static_assert(kSharedBytes<kCache, kSize> <= 99 * 1024, "the least shared memory of any card from sm_80 on");
    const int blocks = pass.attention->decode_count * arguments.cache.kv_heads *
                       ((arguments.group + kBundle - 1) / kBundle) * (kSize / kOutColumns<kSize>);
    launch(pass.queue, decode_attention<kCache, kSize>, {dim3(blocks), kThreads, kSharedBytes<kCache, kSize>},
           arguments, pass.batch, pass.attention->decode_items, space);
  });
}

}  // namespace quire::cuda
