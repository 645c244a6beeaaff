#include <cmath>

#include "models/blocks/decoder.h"
#include "models/blocks/latent_attention.h"
#include "models/families/families.h"

namespace quire {
namespace {

Decoder scaled_decoder(Builder& b, const Config& c) {
  require_setting(c, "sparse_config", "null");
  Decoder d(b, c);
  d.embedding_scale = c.number("scale_emb", 1);
  d.residual_scale = c.number("scale_depth", std::sqrt(d.layers)) / std::sqrt(d.layers);
  d.logit_scale = c.number("dim_model_base", d.hidden) / d.hidden;
  return d;
}

}  // namespace

Value minicpm(Builder& b, const Config& c) {
  const Decoder d = scaled_decoder(b, c);
  return d.run(Decoder::attention_block(d.rotating_heads()), d.mlp_block());
}

Value minicpm3(Builder& b, const Config& c) {
  const Decoder d = scaled_decoder(b, c);
  const LatentOptions options{rope(b, c, c.size("qk_rope_head_dim")), false, yarn_score_factor(c)};
  const auto mix = [&](const Scope& layer, int /*index*/, Value x) {
    return latent_attention(layer["self_attn"], x, c, options);
  };
  return d.run(mix, d.mlp_block());
}

}  // namespace quire
