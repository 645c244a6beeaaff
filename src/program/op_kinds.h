#pragma once

#include <cstdint>

// The choices within ops. Kernels include this alone, so that a new op rebuilds none of them.
namespace quire {

// Linear takes only the first three; Gate takes all.
enum class Activation : uint8_t { none, silu, gelu_tanh, gelu, relu, sigmoid, tanh, softplus, relu_squared };
constexpr bool fits_in_linear(Activation activation) { return activation <= Activation::gelu_tanh; }

// How a SiLU-gated product keeps its gate g and its up projection u in bounds, with L = GateLimit::gate.
enum class Limiting : uint8_t {
  none,
  shifted,  // With g at most L and u within ±L: g * sigmoid(1.702 g) * (u + 1)
  before,   // silu(min(g, L)) * clamp(u, -L, L)
  after,    // min(silu(g), L) * clamp(u, -L, L)
  soft,     // soft_cap(g, L) * sigmoid(g) * soft_cap(u, GateLimit::up), with caps as in Scale
};

struct GateLimit {
  Limiting kind = Limiting::none;
  float gate = 0;
  float up = 0;

  constexpr bool is_set() const { return kind != Limiting::none; }
};

enum class NormKind : uint8_t { rms, layer };

// The limits of program/ops/streams.h.
inline constexpr int kMaxStreams = 4;
inline constexpr int kMaxResiduals = 16;
inline constexpr int kMaxNgram = 8;

enum class EmbedIndex : uint8_t { token, position, segment };

enum class Scoring : uint8_t { softmax, sigmoid, sqrt_softplus };

// The columns in one piece of a ShortConvolution's state.
inline constexpr int kConvolutionChannels = 256;

// The positions in one chunk of a StateSpace. It is part of the numerics.
inline constexpr int kStateSpaceChunk = 16;

}  // namespace quire
