#pragma once

#include <functional>

#include "checkpoint/config/config.h"
#include "program/builder.h"

namespace quire {

// The keys that each token attends to. See SparseAttention for the settings.
struct Choice {
  Value keys;  // With no id, all are chosen.
  int choices = 1;
  int run = 1;
  bool tail = false;
};

// Gives a latent layer's choice from its compressed query, after the norm.
using Chooser = std::function<Choice(Value compressed_query)>;

// Records `op`, each of whose choices keeps `count`.
Value choose_keys(Builder& builder, ChooseKeys op, int count);

// Records `op` with `choice`. Its cache has a stride of 1.
Value attend_to_chosen(SparseAttention op, const Choice& choice);

// Whether a layer takes the choice of the one before, by `indexer_types`, `index_topk_pattern` or `index_topk_freq`.
bool shares_choice(const Config& config, int layer);

// DeepSeek's indexer, with the config's `index_*` sizes. It records its projections of `x` at once, so that they
// become one product with those of the attention that follows.
Chooser lightning_indexer(const Scope& scope, Value x, const Config& config, Value rotations, bool interleaved);

}  // namespace quire
