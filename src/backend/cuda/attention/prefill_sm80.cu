#include "backend/cuda/attention/prefill.cuh"
#include "backend/cuda/dependent_launch.cuh"

// A tile's values arrive while its keys are scored, and the next tile's keys while the values are weighed.
namespace quire::cuda {
namespace {

constexpr int kThreads = kRowWarps * kWarp;

template <DType kCache, int kSize>
struct Shared {
  std::byte keys[Panel<kCache, kSize>::kBytes];
  std::byte values[Panel<kCache, kOutColumns<kSize>>::kBytes];
  float peaks[2 * kTileKeys];
};

template <DType kCache, int kSize>
__global__ void __launch_bounds__(kThreads)
    prefill_attention(AttentionArguments op, BatchTokens batch, const PrefillItem* items) {
  constexpr int kColumns = kOutColumns<kSize>;
  constexpr int kSplits = kSize / kColumns;
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<kCache, kSize>*>(memory);
  allow_next_kernel();
  op.cache.type = kCache;  // Makes the layout's sizes constants.
  const int first_column = blockIdx.x % kSplits * kColumns;
  const RowBlock block(op, batch, items, blockIdx.x / kSplits);
  if (block.rows() <= 0) return;
  const auto source = block.source<kCache, kRowWarps>(batch);
  auto next = source.find(block.first_tile());
  const auto fetch_keys = [&] {
    source.template fetch_keys<kSize>(next, shared_address(shared.keys));
    source.fetch_peaks(next, shared.peaks);
    end_copy_group();
  };
  WarpRows<kCache, kColumns> rows(op, block);
  wait_for_inputs();

  fetch_keys();
  uint2 query[2][kSize / 16];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    load_query<kCache>(op, rows.row(half) < block.rows() ? block.row_in(op.query, rows.row(half)) : nullptr,
                       query[half]);
  }
  const int end = block.tiles_end();
#pragma unroll 1
  for (int tile = block.first_tile(); tile < end; ++tile) {
    await_copies<0>();
    source.template fetch_values<kColumns>(next, shared_address(shared.values), first_column);
    end_copy_group();
    next = source.find(tile + 1);
    Quarter<kCache> scores[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i].template score<kSize>(shared_address(shared.keys) + i * kQuarterKeys * Panel<kCache, kSize>::kPitch,
                                      [&](int step) { return operand_of(query[0][step], query[1][step]); });
    }
    uint4 weights[kTileSteps];
    rows.weigh(tile, scores, shared.peaks, weights);
    await_copies<0>();
    if (tile + 1 < end) fetch_keys();
#pragma unroll
    for (int run = 0; run < kColumns / 16; ++run) {
      float products[2][4];
      weigh_values<kCache, kColumns>(weights, shared_address(shared.values), run, products);
      rows.fold(2 * run, products[0]);
      rows.fold(2 * run + 1, products[1]);
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (rows.row(half) >= block.rows()) continue;
    uint16_t* out = block.row_in(op.out, rows.row(half)) + first_column;
    rows.finish(block, half, [&](int column, uint32_t pair) {
      if (first_column + column < op.cache.head_size) *reinterpret_cast<uint32_t*>(out + column) = pair;
    });
  }
}

}  // namespace

void launch_prefill_attention(const ForwardPass& pass, const AttentionArguments& arguments) {
  with_tile_shape(arguments.cache, [&]<DType kCache, int kSize>(TypeTag<kCache>, std::integral_constant<int, kSize>) {
    static_assert(sizeof(Shared<kCache, kSize>) <= 99 * 1024, "the least shared memory of any card from sm_80 on");
    const int blocks = pass.attention->prefill_count * arguments.heads * (kSize / kOutColumns<kSize>);
    launch(pass.queue, prefill_attention<kCache, kSize>, {dim3(blocks), kThreads, sizeof(Shared<kCache, kSize>)},
           arguments, pass.batch, pass.attention->prefill_items);
  });
}

}  // namespace quire::cuda
