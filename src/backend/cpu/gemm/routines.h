#pragma once

#include "backend/cpu/gemm/packed.h"

namespace quire {
enum class Activation : uint8_t;
}

// What a tier supplies for one format. The loops around these routines are the same for all; see product.h.
namespace quire::cpu::gemm {

inline constexpr int kMaxBundleTokens = 12;
inline constexpr int kMaxChunkSpans = 16;
inline constexpr size_t kMaxTileBytes = 24 << 10;
// Panels come in pairs, which are the gate and the value of a gated product.
inline constexpr int kPanelPair = 2;

// A tile is one panel by one chunk of spans, and a bundle is the few tokens whose sums fit in registers. Sums are
// [token][row of the panel].
struct Routines {
  using Stage = void (*)(const Packed& weights, int panel, int first_span, int spans, std::byte* tile);
  using Multiply = void (*)(const std::byte* tile, const std::byte* bundle, int spans, float* sums);
  using Stream = void (*)(const Packed& weights, int first_panel, const std::byte* bundle, float* sums);

  int bundle_tokens;
  int chunk_spans;
  size_t span_bytes;  // Of one token's prepared input.

  // Converts a chunk of the input of token `slot` of a bundle of `tokens`.
  void (*prepare)(const Format& format, const float* values, int spans, int slot, int tokens, std::byte* bundle);
  // Decodes a tile into the first-level cache.
  Stage stage;
  // [tokens - 1]: adds the product of a staged tile and a bundle's chunk to the sums.
  Multiply multiply[kMaxBundleTokens];
  // [tokens - 1], or null: adds the product of a pair of whole panels, decoding in registers, with the same arithmetic.
  Stream stream[kMaxBundleTokens];
};

struct Epilogue {
  const Placement* placements;
  const float* bias;  // [panel][row of the panel], or null.
  Activation activation;
  bool gated;
};

// The parts that use floats alone.
struct FloatKernels {
  int panel_rows;
  Routines (*routines)(const Format& format);
  // Turns sums, [panel][token][row of the panel], into outputs.
  void (*finish)(const Epilogue& epilogue, const float* sums, int first_panel, int panels, int tokens, float* out,
                 size_t stride);
};

struct IntegerKernels {
  Routines (*routines)(const Format& format);
};

}  // namespace quire::cpu::gemm
