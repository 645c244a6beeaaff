#include <algorithm>

#include "models/blocks/decoder.h"
#include "models/families/families.h"

namespace quire {
namespace {

Value norm_each_head(const Scope& scope, Value x, int heads, const NormStyle& style) {
  std::vector<float> weight;
  for (int head = 0; head < heads; ++head) {
    std::ranges::copy(scope["norms"][head].vector("weight", x.width() / heads), std::back_inserter(weight));
  }
  return norm(x, style, heads, std::move(weight));
}

}  // namespace

Value stablelm(Builder& b, const Config& c) {
  Decoder d(b, c);
  d.style = {NormKind::layer, real(c, "layer_norm_eps", 1e-5), true};
  AttentionOptions options = d.rotating_heads();
  options.qkv_bias = c.flag("use_qkv_bias", false);
  Value x = d.start();
  for (int index = 0; index < d.layers; ++index) {
    const Scope layer = d.enter(index, x);
    const Scope mixer = layer["self_attn"];
    const Value normed = d.normed(layer["input_layernorm"], x);
    Heads heads = project_heads(mixer, normed, options);
    if (c.flag("qk_layernorm", false)) {
      heads.query = norm_each_head(mixer["q_layernorm"], heads.query, options.heads, d.style);
      heads.key = norm_each_head(mixer["k_layernorm"], heads.key, options.kv_heads, d.style);
    }
    x += linear(mixer["o_proj"], attend(mixer, heads, options), d.hidden);
    x += d.mlp(layer["mlp"],
               c.flag("use_parallel_residual", false) ? normed : d.normed(layer["post_attention_layernorm"], x));
  }
  return d.finish(x);
}

}  // namespace quire
