#pragma once

#include "backend/cuda/recurrent/recurrent.h"

// Mamba-2's recurrence. Each kernel has its own layout of a piece of state.
namespace quire::cuda {

// As in StateSpace. The matrices have one type.
struct StateSpaceArguments {
  StateLayout state;
  int heads = 0;
  int group_heads = 0;
  int key_size = 0;
  int value_size = 0;
  const float* rates = nullptr;
  const float* step_bias = nullptr;
  const float* skips = nullptr;
  float min_step = 0;
  float max_step = 0;
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix step;
  Matrix gate;
  Matrix out;
};

inline constexpr int kMaxStateSpaceKeySize = 256;

// Token by token, on fp32 units.
void launch_plain_state_space(const ForwardPass& pass, const StateSpaceArguments& arguments);

inline constexpr int kMaxChunkedValueSize = 128;

constexpr bool has_chunked_state_space(int key_size, int value_size) {
  return (key_size == 128 || key_size == 256) && value_size % 16 == 0 && value_size <= kMaxChunkedValueSize;
}

// In chunks, on tensor cores. It takes bfloat16, and all rows but those of `step` start on 16 bytes.
void launch_chunked_state_space(const ForwardPass& pass, const StateSpaceArguments& arguments);

}  // namespace quire::cuda
