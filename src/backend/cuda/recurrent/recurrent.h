#pragma once

#include "backend/cuda/forward_pass.h"

namespace quire {
class KernelBuilder;
}

// Ops that carry a state from token to token. A token's arithmetic is the same wherever its run starts or ends.
namespace quire::cuda {

// Where one op's state lies in any sequence's pages.
struct StateLayout {
  struct Piece {
    int32_t page = 0;
    uint32_t offset = 0;
  };

  std::byte* pages = nullptr;
  size_t page_bytes = 0;
  const Piece* pieces = nullptr;  // On the device.

#ifdef __CUDACC__
  // `state` is a sequence's old_state or new_state. A piece starts on 64 bytes.
  __device__ float* find(const BatchTokens& batch, int state, int index) const {
    const Piece piece = pieces[index];
    return reinterpret_cast<float*>(pages + batch.pages[state + piece.page] * page_bytes + piece.offset);
  }
#endif
};

// For the op whose state is Program::states[index].
StateLayout load_state(KernelBuilder& builder, int index);

inline constexpr int kMaxTaps = 10;

// A piece of state is [taps - 1][piece_channels], oldest first.
struct ConvolutionArguments {
  StateLayout state;
  int piece_channels = 0;
  int taps = 0;
  const float* weights = nullptr;  // [tap][the width, padded to a multiple of 8]
  const float* bias = nullptr;
  bool silu = true;
  Matrix in;
  Matrix out;
};

void launch_convolution(const ForwardPass& pass, const ConvolutionArguments& arguments);

inline constexpr int kMaxDeltaKeySize = 256;

// A piece of state is [key_size][value_size]. The matrices have one type.
struct DeltaArguments {
  StateLayout state;
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  const float* rates = nullptr;
  const float* decay_bias = nullptr;
  float decay_floor = 0;
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix decay;
  Matrix beta;
  Matrix out;
};

void launch_delta_rule(const ForwardPass& pass, const DeltaArguments& arguments);

}  // namespace quire::cuda
