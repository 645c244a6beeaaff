// OLMo 2 and 3, whose norms follow each half of a layer.

#include "models/blocks/decoder.h"
#include "models/families/families.h"

namespace quire {
namespace {

// Every `period`th layer has full attention, and only those scale RoPE.
Value olmo_decoder(Builder& b, const Config& c, int period) {
  const Decoder d(b, c);
  AttentionOptions full = d.rotating_heads();
  full.qk_norm = QkNorm::whole;
  AttentionOptions sliding = full;
  if (period > 1) {
    sliding.rotations = sliding_rope(b, c, full.head_size, rope_theta(c));
    sliding.retention = d.window_if(true);
  }
  Value x = d.start();
  for (int index = 0; index < d.layers; ++index) {
    const Scope layer = d.enter(index, x);
    const bool slides = layer_is(c, index, "sliding_attention", (index + 1) % period != 0);
    x += d.normed(layer["post_attention_layernorm"], attention(layer["self_attn"], x, slides ? sliding : full));
    x += d.normed(layer["post_feedforward_layernorm"], d.mlp(layer["mlp"], x));
  }
  return d.finish(x);
}

}  // namespace

Value olmo2(Builder& b, const Config& c) { return olmo_decoder(b, c, 1); }
Value olmo3(Builder& b, const Config& c) { return olmo_decoder(b, c, 4); }

}  // namespace quire
