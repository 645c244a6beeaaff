// Llama and its near twins.

#include "models/blocks/decoder.h"
#include "models/families/families.h"

namespace quire {

Value llama(Builder& b, const Config& c) {
  Decoder d(b, c);
  d.mlp_bias = c.flag("mlp_bias", false);
  return d.run(Decoder::attention_block(d.rotating_heads()), d.mlp_block());
}

// Despite its name, `no_rope_layers` has a 1 for each layer that has RoPE.
Value smollm3(Builder& b, const Config& c) {
  Decoder d(b, c);
  d.mlp_bias = c.flag("mlp_bias", false);
  const AttentionOptions rotating = d.rotating_heads();
  const auto mix = [&](const Scope& layer, int index, Value x) {
    const bool rotates = of_layer(c, "no_rope_layers", index, (index + 1) % c.size("no_rope_layer_interval", 4)) != 0;
    const bool slides = !rotates && c.flag("use_sliding_window", false) && c.has("sliding_window");
    AttentionOptions options = rotates ? rotating : d.heads();
    options.retention = d.window_if(layer_is(c, index, "sliding_attention", slides));
    return attention(layer["self_attn"], x, options);
  };
  return d.run(mix, d.mlp_block());
}

Value mistral(Builder& b, const Config& c) {
  const Decoder d(b, c);
  AttentionOptions options = d.heads();
  const auto [rotations, growth] = growing_rope(b, c, options.head_size);
  options.rotations = rotations;
  options.growth = growth;
  const auto mix = [&](const Scope& layer, int index, Value x) {
    options.retention = d.window_if(layer_is(c, index, "sliding_attention", c.has("sliding_window")));
    return attention(layer["self_attn"], x, options);
  };
  return d.run(mix, d.mlp_block());
}

Value granite(Builder& b, const Config& c) {
  Decoder d(b, c);
  d.mlp_bias = c.flag("mlp_bias", false);
  d.embedding_scale = c.number("embedding_multiplier", 1);
  d.residual_scale = c.number("residual_multiplier", 1);
  d.logit_scale = 1 / c.number("logits_scaling", 1);
  AttentionOptions options = d.rotating_heads();
  options.scale = c.number("attention_multiplier", 1);
  return d.run(Decoder::attention_block(options), d.mlp_block());
}

}  // namespace quire
