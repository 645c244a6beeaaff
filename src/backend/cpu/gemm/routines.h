#pragma once

#include "backend/cpu/gemm/packed.h"

namespace quire {
enum class Activation : uint8_t;
}

// What a tier supplies for one format. The loops around these routines are the same for all; see product.h.
namespace quire::cpu::gemm {

inline constexpr int kMaxBundleTokens = 12;
inline constexpr int kMaxStreamTokens = 64;
inline constexpr int kMaxChunkSpans = 16;
inline constexpr size_t kMaxTileBytes = 24 << 10;
// Panels come in pairs, which are the gate and the value of a gated product.
inline constexpr int kPanelPair = 2;

// A tile is one panel by one chunk of spans, and a bundle is the few tokens whose sums fit in registers. Sums are
// [token][row of the panel].
struct Routines {
  using Prepare = void (*)(const Format& format, const float* values, int spans, int slot, int tokens,
                           std::byte* bundle);
  using Stage = void (*)(const Packed& weights, int panel, int first_span, int spans, std::byte* tile);
  using Multiply = void (*)(const std::byte* tile, const std::byte* bundle, int spans, float* sums);
  using Stream = void (*)(const Packed& weights, int first_panel, const std::byte* bundle, int tokens, float* sums);

  // Adds the product of a pair of whole panels and a batch that is one bundle, decoding in registers.
  struct Streamer {
    Prepare prepare;
    Stream stream;
  };

  int bundle_tokens;
  int chunk_spans;
  size_t span_bytes;  // Of one token's prepared input.

  // Converts a chunk of the input of token `slot` of a bundle of `tokens`.
  Prepare prepare;
  // Decodes a tile into the first-level cache.
  Stage stage;
  // [tokens - 1]: adds the product of a staged tile and a bundle's chunk to the sums.
  Multiply multiply[kMaxBundleTokens];
  // [tokens - 1], or null. The arithmetic is the same.
  Streamer streamers[kMaxStreamTokens];

  // If set, a token takes two slots, whose sums are added at the end. This gives the second's input: what preparing the
  // first one loses.
  void (*residual)(const Format& format, const float* values, int spans, float* lost);
  float sum_factor = 1;  // A power of two that turns a finished sum into the product.
};

struct Epilogue {
  const Placement* placements;
  float sum_factor;
  const float* bias;  // [panel][row of the panel], or null.
  Activation activation;
  bool gated;
};

// What all the arithmetics of one vector width share.
struct PanelKernels {
  int panel_rows;
  // Turns sums, [panel][token][row of the panel], into outputs.
  void (*finish)(const Epilogue& epilogue, const float* sums, int first_panel, int panels, int tokens, float* out,
                 size_t stride);
};

// One arithmetic, on panels as wide as those of the PanelKernels that it is used with.
struct Skeleton {
  Routines (*routines)(const Format& format);
};

}  // namespace quire::cpu::gemm
