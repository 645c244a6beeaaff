#pragma once

#include <optional>

#include "program/builder.h"

namespace quire {

struct AttentionOptions {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::optional<float> scale;  // Unset: 1 / sqrt(head_size).
  std::optional<Value> rotations;
  std::optional<float> qk_norm_epsilon;  // Set where `q_norm` and `k_norm` normalise each head.
  bool qkv_bias = false;
  bool output_bias = false;
};

// Causal attention over a new cache, for a family that makes its own projections.
Value attend(const Scope& scope, Value query, Value key, Value value, const AttentionOptions& options);

// `attend` between q_proj, k_proj and v_proj, and o_proj.
Value attention(const Scope& scope, Value x, const AttentionOptions& options);

}  // namespace quire
