#pragma once

#include "program/builder.h"

namespace quire {

// Qwen4's embedding of the n-grams that end with each token. `ordinal` counts the earlier layers that have one, since
// each hashes in its own way.
Value embed_ngrams(Builder& builder, const Scope& scope, const Config& config, int ordinal);

}  // namespace quire
