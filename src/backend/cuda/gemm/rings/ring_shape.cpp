#include "backend/cuda/gemm/rings/ring_shape.h"

#include <algorithm>
#include <limits>

#include "backend/cuda/gemm/formats/fixed_formats.h"

// The figures here are from sweeps on an H100 at Llama-3.1-8B's shapes.
namespace quire::cuda::gemm {
namespace {

constexpr int kTeamsOfTwoParts = 4;

// Few, long chains hold back a small batch, and halving them gains 4% of a step. It costs prefill 1%, and would cost
// 3% if all matrices of 4,096 columns were halved too, so of those only the ones with about a tile for each
// multiprocessor are. Only the fixed formats can stay with these kernels at every batch size.
int parts_of(const PackedMatrix& weights) {
  const int rows = weights.tiles * kTileRows;
  const bool few_and_long = weights.columns >= (rows > 1024 && rows <= 2048 ? 4096 : 8192) && rows <= 5120;
  const bool has_halves = weights.columns % (2 * kBlockColumns) == 0;
  return is_fixed(weights.format) && few_and_long && has_halves ? 2 : 1;
}

int patches_of(const PackedMatrix& weights, int tokens, const RingShape& shape) {
  const RingLayout layout(weights, tokens, shape);
  return layout.tile_runs * layout.token_runs;
}

int rounds_of(const Product& product, const RingShape& shape, int places) {
  return divide_up(patches_of(product.weights, product.tokens, shape), std::max(places / shape.cluster, 1));
}

// The fewest tiles that take no more rounds than `most` do.
void spread_tiles(const Product& product, int most, int places, RingShape& shape) {
  shape.tiles = most;
  const int rounds = rounds_of(product, shape, places);
  shape.tiles = 1;
  while (rounds_of(product, shape, places) > rounds) ++shape.tiles;
}

RingShape dense_shape(const Product& product, int places) {
  const auto tokens = static_cast<int>(std::bit_ceil(static_cast<unsigned>(product.tokens)));
  RingShape shape{
      .warpgroups = true, .tokens = tokens <= 8 ? 8 : std::clamp(tokens, 32, 128), .cluster = tokens <= 8 ? 1 : 2};
  spread_tiles(product, kMaxWarpgroupWarps, places, shape);
  return shape;
}

// Fewer teams leave registers for the next kernel's block, which gains a short chain more than further teams would.
int enough_teams(const Product& product, int tiles) {
  if (!is_fixed(product.weights.format)) return 6;
  if (product.tokens > 8 || product.weights.columns > 4096 || parts_of(product.weights) == 2) return 4;
  // FP8 takes longer to decode than a turn lasts.
  if (product.weights.format.levels == Levels::fp8 && product.weights.columns == 4096) return 4;
  return tiles == 2 ? 2 : 3;
}

RingShape chain_shape(const Product& product, int places) {
  RingShape shape{.tokens = product.tokens <= 8 ? 8 : 32, .cluster = product.tokens <= 8 ? 1 : 2};
  spread_tiles(product, kMaxChainWarps, places, shape);
  if (rounds_of(product, shape, places) == 1)
    shape.teams = std::min(enough_teams(product, shape.tiles), kMaxChainWarps / shape.tiles);
  return shape;
}

RingShape warpgroup_shape(const Product& product, int places) {
  RingShape best;
  int least = std::numeric_limits<int>::max();
  for (const int tokens : {32, 64, 128, 256}) {
    for (const int tiles : {4, kMaxWarpgroupWarps}) {
      if (tokens == 256 && tiles != kMaxWarpgroupWarps) continue;
      const RingShape shape{.warpgroups = true, .tokens = tokens, .tiles = tiles, .cluster = 2};
      const int step_nanoseconds = tiles == 4 ? 26 + tokens * 21 / 100 : 32 + tokens * 45 / 100;
      const int time = rounds_of(product, shape, places) * step_nanoseconds;
      if (time >= least) continue;
      least = time;
      best = shape;
    }
  }
  return best;
}

RingShape divide_work(const Product& product, int places) {
  if (product.weights.format.levels == Levels::dense) return dense_shape(product, places);
  const RingShape chains = chain_shape(product, places);
  if (!is_fixed(product.weights.format)) return chains;
  const bool few_tokens = product.tokens <= 8 || (product.tokens <= 32 && chains.tiles <= 2);
  const bool can_relay = parts_of(product.weights) == 1 || chains.teams == kTeamsOfTwoParts;
  return few_tokens && can_relay ? chains : warpgroup_shape(product, places);
}

// The next kernel's block can start on its weights while this one works only if both fit. A block with no teams keeps
// over half, since two of those on one multiprocessor would take twice as long.
int preferred_bytes(const Product& product, const RingShape& shape) {
  if (shape.tokens > 32 || product.weights.format.levels == Levels::dense) return 200 << 10;
  if (shape.tokens == 32) return (shape.teams == 1 ? 144 : 176) << 10;
  if (shape.teams == 1) return 176 << 10;
  // So many warps leave no registers for another block, so the room may as well hold weights.
  if (product.weights.format.levels == Levels::fp8 && shape.warps() >= 12) return 200 << 10;
  const bool wide = product.weights.format.code_bits == 8;
  if (shape.tiles == 2 && shape.teams == 2) return (wide ? 96 : 56) << 10;
  return (wide ? 72 : 48) << 10;
}

// Weights come from memory and inputs from L2, so weights get what room is left once inputs have enough.
void size_rings(const Product& product, int shared_bytes, RingShape& shape) {
  if (shape.parts == 2 && !shape.warpgroups) {
    // Even, so that a stage always serves one part. Else the part that is ahead could mistake an earlier phase.
    shape.weight_stages = shape.tokens == 8 ? 8 : 6;
    shape.input_stages = 8;
    return;
  }
  const auto bytes = [&] { return RingLayout(product.weights, product.tokens, shape).bytes; };
  const int fewest = std::max(shape.teams, 2);
  shape.weight_stages = fewest + (shape.tokens == 256 ? 0 : 1);
  shape.input_stages = shape.teams > 1 ? shape.teams + 4 : (shape.tokens <= 32 ? 4 : 6);
  while (bytes() > shared_bytes && shape.input_stages > fewest) --shape.input_stages;
  if (bytes() > shared_bytes) shape.weight_stages = fewest;

  const int limit = std::min(shared_bytes, preferred_bytes(product, shape));
  const int floor = shape.weight_stages;
  shape.weight_stages = kMaxRingStages;
  while (shape.weight_stages > floor && bytes() > limit) --shape.weight_stages;
}

}  // namespace

int max_ring_tokens(const PackedMatrix& weights, bool gated, const Capabilities& capabilities) {
  const Format& format = weights.format;
  const int unit = format.levels == Levels::dense ? kSlabColumns : kBlockColumns;
  if (!capabilities.has_warpgroup_mma() || weights.columns < kBlockColumns || weights.columns % unit != 0 ||
      format.scale_bytes > kMaxBoxBytes) {
    return 0;
  }
  // FP8 takes longer to decode than the tensor cores hide.
  if (is_fixed(format) && format.levels == Levels::fp8 && parts_of(weights) == 1) return 2048;
  if (is_fixed(format)) return std::numeric_limits<int>::max();
  // Beyond these cuBLASLt is faster. It has to leave gating to a further kernel.
  if (format.levels != Levels::dense) return 96;
  return gated ? 128 : 64;
}

RingShape choose_ring_shape(const Product& product, const Capabilities& capabilities, const RingShape* leader) {
  int places = capabilities.multiprocessors;
  if (leader != nullptr) {
    const int spare = places - leader->blocks;
    if (product.weights.tiles * divide_up(product.tokens, leader->tokens) <= spare * leader->tiles) places = spare;
  }
  RingShape shape = divide_work(product, places);
  shape.parts = parts_of(product.weights);
  shape.follows = leader != nullptr;
  shape.blocks =
      shape.cluster * divide_up(patches_of(product.weights, product.tokens, shape), rounds_of(product, shape, places));
  size_rings(product, static_cast<int>(capabilities.shared_bytes), shape);
  return shape;
}

}  // namespace quire::cuda::gemm
