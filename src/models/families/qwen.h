#pragma once

#include "models/blocks/decoder.h"

// The blocks of Qwen's hybrids that later families and drafters share.
namespace quire::qwen {

AttentionOptions normed_heads(const Decoder& d);
Value gated_attention(const Scope& scope, Value x, const AttentionOptions& options);
Value delta_net(const Decoder& d, const Scope& scope, Value x, bool is_interleaved,
                Activation gating = Activation::silu);
Decoder::Block mixture_block(const Decoder& d, bool has_shared_expert, bool normalise);

}  // namespace quire::qwen

namespace quire::qwen4 {

// The layer within the module for predicting further tokens, from residual streams to residual streams.
Value further_layer(const Decoder& d, const Scope& layer, Value streams);
// What the head reads of the streams.
Value merged(const Decoder& d, const Scope& scope, Value streams);

}  // namespace quire::qwen4
