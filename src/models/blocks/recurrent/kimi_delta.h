#pragma once

#include "models/blocks/decoder.h"

namespace quire {

// Kimi Delta Attention: the delta rule with a decay for each key element. Its sizes are in the config's
// `linear_attn_config`, or else in transformers' `linear_*` keys. See DeltaRule for `decay_floor`.
Value kimi_delta(const Decoder& d, const Scope& scope, Value x, float decay_floor = 0);

// The config's negative number under `key`, or 0 where it has none.
float decay_floor(const Config& config, std::string_view key);

}  // namespace quire
