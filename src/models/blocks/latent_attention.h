#pragma once

#include <optional>

#include "models/blocks/rope.h"
#include "models/blocks/sparse/sparse.h"
#include "program/builder.h"

namespace quire {

struct LatentOptions {
  std::optional<Value> rotations;
  bool interleaved = true;
  double score_factor = 1;
  QueryGrowth growth;
  float epsilon = 1e-6F;  // Of the norms of the compressed query and entry.
  Chooser choose;         // If set, a token attends only to the keys that it gives.
};

// Multi-head latent attention, with the config's DeepSeek-style sizes. The cache holds one compressed entry a token.
// The keys' expansion is absorbed into the queries and the values' is applied after attention, in prefill too.
Value latent_attention(const Scope& scope, Value x, const Config& config, const LatentOptions& options);
// The same without o_proj.
Value latent_heads(const Scope& scope, Value x, const Config& config, const LatentOptions& options);

}  // namespace quire
