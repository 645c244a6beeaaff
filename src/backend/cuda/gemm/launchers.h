#pragma once

#include "backend/cuda/forward_pass.h"
#include "backend/cuda/gemm/formats/format.h"
#include "program/op_kinds.h"

namespace quire::cuda::gemm {

// What turns a product's sums into a Linear's output.
struct Epilogue {
  Matrix out;
  DType sum_type = DType::f32;  // Sums are rounded to this first, since the library hands them over in it.
  const float* bias = nullptr;  // In stored order.
  Activation activation = Activation::none;
  bool gated = false;
};

struct Product {
  PackedMatrix weights;
  Matrix in;  // Its rows start on 16 bytes.
  int tokens = 0;
  Epilogue epilogue;
};

// Each output is one chain of fp32 FMAs over exactly decoded weights.
void launch_simt(const Queue& queue, const Product& product);

// How the streaming kernel divides its work. None of it changes a result.
struct StreamShape {
  int blocks = 1;    // For each run of stream_tokens().
  int chains = 1;    // Tiles that a block works on at once, each with its own warp in every team.
  int teams = 1;     // They take a tile's blocks in turn.
  int stages = 2;    // Of each team's ring in shared memory.
  int prefetch = 0;  // Further stages that each team pulls into L2 before its input is ready.
  int lead = 0;      // The next kernel may start when a team has this many stages left.
};

inline constexpr int kMaxStreamWarps = 16;
inline constexpr int kMaxStreamStages = 8;
// A row of 16-bit numbers in shared memory, padded so that 8 rows fall in different banks.
inline constexpr int kSharedRowBytes = kBlockColumns * 2 + 16;

// How many tokens one block multiplies.
constexpr int stream_tokens(int tokens) { return tokens <= 8 ? 8 : 32; }

constexpr int staged_block_bytes(const Format& format) {
  if (format.levels == Levels::dense) return kTileRows * kSharedRowBytes;
  return format.code_bytes + format.scale_bytes + kTileRows * 4;
}

constexpr int stream_stage_bytes(const Format& format, int tokens, int chains) {
  const int rows = tokens < stream_tokens(tokens) ? tokens : stream_tokens(tokens);
  return rows * kSharedRowBytes + chains * staged_block_bytes(format);
}

constexpr int stream_baton_bytes(int tokens, const StreamShape& shape) {
  return shape.teams > 1 ? shape.chains * stream_tokens(tokens) * kTileRows * 4 : 0;
}

constexpr int stream_shared_bytes(const Format& format, int tokens, const StreamShape& shape) {
  return stream_baton_bytes(tokens, shape) +
         shape.teams * shape.stages * stream_stage_bytes(format, tokens, shape.chains);
}

// Each output is one chain of mma.m16n8k16 over ascending columns, with weights decoded to the input's 16-bit type.
void launch_stream(const Queue& queue, const Product& product, const StreamShape& shape);

// The weights as launch_stream() decodes them, row-major. The columns are a multiple of 8.
void launch_dequantise(const Queue& queue, const PackedMatrix& weights, int first_tile, int tiles, DType type,
                       void* to);

// Scales that the sums of an FP8 product still lack.
struct PendingScales {
  const float* rows = nullptr;
  const float* tokens = nullptr;
};

// `sums` has a column for each stored row, from `first_tile` on.
void launch_epilogue(const Queue& queue, const Matrix& sums, int first_tile, int tokens, const PendingScales& scales,
                     const Epilogue& epilogue);

// to[t][j] = from[t][order[j]], or from[t][j] if `order` is null.
void launch_gather(const Queue& queue, const Matrix& from, const int32_t* order, int tokens, const Matrix& to);

// The table holds `rows` rows from `first_row`.
void launch_embed(const ForwardPass& pass, const PackedMatrix& table, const int32_t* order, EmbedIndex index,
                  int first_row, int rows, const Matrix& out);

}  // namespace quire::cuda::gemm
