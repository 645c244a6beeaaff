#pragma once

#include <optional>

#include "models/blocks/layers.h"
#include "models/blocks/rope.h"
#include "models/blocks/sparse/sparse.h"

namespace quire {

// How queries and keys are RMS-normalised: not at all; by head, with the weights q_norm and k_norm or with none; or
// over all heads at once.
enum class QkNorm { none, by_head, unweighted, whole };

struct AttentionOptions {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::optional<double> scale;  // Unset: 1 / sqrt(head_size).
  float soft_cap = 0;
  Retention retention;
  bool bidirectional = false;
  bool media_both_ways = false;
  bool sinks = false;
  const char* sinks_name = "sinks";
  WeightVector distance_bias;    // See Attention.
  std::optional<Choice> choice;  // With one, attention is causal, and has no cap or window.

  std::optional<Value> rotations;
  bool interleaved = false;
  QueryGrowth growth;
  QkNorm qk_norm = QkNorm::none;
  NormStyle norm;

  bool qkv_bias = false;
  bool output_bias = false;

  const char* query_norm_name = "q_norm";
  const char* key_norm_name = "k_norm";

  int query_width() const;
  int key_width() const;
  int fused_width() const;  // Of the queries, keys and values together.
};

struct Heads {
  Value query;
  Value key;
  Value value;
};

// q_proj, k_proj and v_proj.
Heads project_heads(const Scope& scope, Value x, const AttentionOptions& options);
// The same from one matrix. It has `groups` equal parts, each with its queries' rows, then its keys', then its values'.
Heads split_heads(const FusedProjection& all, const AttentionOptions& options, int groups = 1);

// Attention over a new cache, the program's last, for a family that makes its own projections.
Value attend(const Scope& scope, Heads heads, const AttentionOptions& options);
// Attention over an earlier layer's cache.
Value attend_to(const Scope& scope, Value query, int cache, const AttentionOptions& options);

// `attend` between `project_heads` and o_proj.
Value attention(const Scope& scope, Value x, const AttentionOptions& options);

}  // namespace quire
