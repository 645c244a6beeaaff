#pragma once

#include "program/builder.h"

namespace quire {

// Each token's rotations for heads of `head_size`, as the config's `rope_parameters` say for layers of full attention.
// Layers share the result. `theta` stands in for the config's base.
Value rope(Builder& builder, const Config& config, int head_size, std::optional<double> theta = {});

// The same with other `rope_parameters`, which hold their own base.
Value rope_with(Builder& builder, const Config& config, const Json& parameters, int head_size);

// How queries grow with their position; see PrepareAttention.
struct QueryGrowth {
  float rate = 0;
  int period = 0;
  int offset = 0;
};

// `rope`, for a family that also takes Mistral's `llama_4_scaling_beta`.
struct GrowingRope {
  Value rotations;
  QueryGrowth growth;
};
GrowingRope growing_rope(Builder& builder, const Config& config, int head_size);

// Those for sliding layers that have parameters of their own, which are by default unscaled, with the base `theta`.
Value sliding_rope(Builder& builder, const Config& config, int head_size, double theta);

// Those of unscaled RoPE over `size` numbers.
std::vector<float> plain_frequencies(double theta, int size);

// The base of `rope`.
double rope_theta(const Config& config, double usual = 10000);

// What DeepSeek's YaRN multiplies attention scores by, apart from the rotations' own scale.
double yarn_score_factor(const Config& config);

struct ContextLengths {
  int usual = 0;
  int longest = 0;  // What --max-model-len may ask for.
};
// From the config's number of positions and the RoPE scaling that stretches it.
ContextLengths context_lengths(const Config& config, int positions);

}  // namespace quire
