#pragma once

#include "backend/cuda/capabilities.h"
#include "backend/cuda/gemm/launchers.h"

// The host's view of Hopper's kernels, which the copy engine feeds through rings in shared memory. Their sums are the
// streaming kernel's, bit for bit, unless they are taken in parts.
namespace quire::cuda::gemm {

inline constexpr int kSlabColumns = 64;  // The 128 bytes of a row that are swizzled together.
inline constexpr int kSlabRowBytes = 128;
inline constexpr int kMaxBoxBytes = 2048;  // The longest run that the copy engine takes.
inline constexpr int kMaxRingStages = 16;
inline constexpr int kMaxChainWarps = 14;
inline constexpr int kMaxWarpgroupWarps = 8;

// How a kernel divides its work. Only `parts` changes a result, and it depends on the weights alone.
struct RingShape {
  bool warpgroups = false;  // Four warps multiply together; else each has a tile's chain of steps to itself.
  int tokens = 8;           // The most that a block multiplies at once: 8, 32, 64, 128 or 256.
  int parts = 1;            // At 2, each half of the columns is summed by itself, and the two are added.
  int tiles = 4;            // That a block works on at once.
  int teams = 1;            // Warps that take a tile's blocks in turn. Above 1, no block gets a second run of tiles.
  int cluster = 1;          // Blocks that share one read of the inputs: 1 or 2.
  int blocks = 1;           // A multiple of `cluster`.
  int weight_stages = 2;
  int input_stages = 2;
  bool follows = false;  // The kernel before is a ring kernel on the same inputs, so this one may run beside it.
  // If set, the weights are a stack of matrices with so many tiles, each of which reads its own run of the inputs. A
  // cluster's tiles lie in one of them.
  int head_tiles = 0;

  // Those that read each stage.
  constexpr int team_warps() const { return warpgroups ? divide_up(tiles, 4) * 4 : tiles; }
  constexpr int warps() const { return teams * team_warps(); }
};

// The columns in a stage of the inputs, and of dense weights. A stage of other weights is a block.
constexpr int stage_columns(int tokens) { return tokens <= 32 ? kBlockColumns : (tokens == 64 ? 2 : 1) * kSlabColumns; }

// Two do the work. The sums of 256 tokens need the registers that only a whole warpgroup can give up.
constexpr int fetching_warps(int tokens) { return tokens == 256 ? 4 : 2; }

// What follows from a shape. A block's shared memory holds the ring of weights, the ring of inputs, the sums that teams
// hand on, and the rings' barriers.
struct RingLayout {
  constexpr RingLayout(const PackedMatrix& weights, int tokens, const RingShape& shape)
      : token_runs(divide_up(tokens, shape.tokens)),
        input_rows(divide_up(tokens, token_runs)),
        tile_runs(divide_up(weights.tiles, shape.tiles * shape.cluster)) {
    const auto padded = [](int size, int unit) { return divide_up(size, unit) * unit; };
    const Format& format = weights.format;
    const bool dense = format.levels == Levels::dense;
    const int row_bytes = stage_columns(shape.tokens) * 2;
    const int codes = shape.tiles * (dense ? kTileRows * row_bytes : format.code_bytes);
    weight_bytes = codes + shape.tiles * format.scale_bytes;
    scales_at = padded(codes, 128);
    weight_stride = scales_at + padded(shape.tiles * format.scale_bytes, 128);
    inputs_at = padded(shape.weight_stages * weight_stride, 1024);
    input_stride = padded(input_rows * row_bytes, 1024);
    // An instruction reads all its rows, so the absent ones are whatever follows. Their sums are never stored.
    const int absent_rows = (dense ? 64 : 0) + shape.tokens - input_rows;
    batons_at = inputs_at + shape.input_stages * input_stride + absent_rows * kSlabRowBytes;
    barriers_at = batons_at + (shape.teams > 1 ? shape.tiles * shape.parts * shape.tokens * kTileRows * 4 : 0);
    bytes = barriers_at + 2 * kMaxRingStages * 16;
  }

  int token_runs;
  int input_rows;  // The tokens in a run. The copy engine is slow to fill in rows that do not exist, so runs are even.
  int tile_runs;   // Of a whole cluster's tiles.
  int weight_bytes = 0;
  int scales_at = 0;
  int weight_stride = 0;
  int inputs_at = 0;
  int input_stride = 0;
  int batons_at = 0;
  int barriers_at = 0;
  int bytes = 0;
};

// The largest batch for which these kernels are the fastest; 0 if they cannot multiply this matrix on this card.
int max_ring_tokens(const PackedMatrix& weights, bool gated, const Capabilities& capabilities);

// `leader` is the shape of the kernel that this one follows, if any.
RingShape choose_ring_shape(const Product& product, const Capabilities& capabilities,
                            const RingShape* leader = nullptr);

void launch_ring(const Queue& queue, const Product& product, const RingShape& shape);

}  // namespace quire::cuda::gemm
