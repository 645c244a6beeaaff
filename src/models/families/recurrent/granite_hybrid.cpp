// Granite 4: Mamba-2 or attention, and then a shared MLP with or without routed experts.

#include "base/checked.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/mamba.h"
#include "models/families/families.h"

namespace quire {
namespace {

bool is_mamba_layer(const Config& c, int layer) {
  if (!c.has("layer_types")) return true;
  const std::vector<std::string> types = c.texts("layer_types");
  if (layer >= std::ssize(types)) fail("{}: layer_types has no entry for layer {}", c.origin(), layer);
  // The published configs have these two, which transformers renames.
  if (types[layer] == "mamba" || types[layer] == "attention") return types[layer] == "mamba";
  return layer_is(c, layer, "linear_attention", true);
}

Value granite_mamba(const Decoder& d, const Scope& scope, Value x) {
  const Config& c = d.config;
  require_setting(c, "hidden_act", R"("silu")");
  const int heads = c.size("mamba_n_heads");
  const bool is_implied = has_setting(c, "mamba_d_head", R"("auto")");
  const int implied = checked_mul(c.size("mamba_expand"), d.hidden, "the width of the Mamba heads") / heads;
  return mamba2(scope, x, c,
                {.heads = heads,
                 .head_size = is_implied ? std::max(implied, 1) : c.size("mamba_d_head"),
                 .groups = c.size("mamba_n_groups"),
                 .state_size = c.size("mamba_d_state"),
                 .taps = c.size("mamba_d_conv"),
                 .convolution_bias = c.flag("mamba_conv_bias", false),
                 .bias = c.flag("mamba_proj_bias", false),
                 .epsilon = d.style.epsilon});
}

Value granite_feed(const Decoder& d, const Scope& layer, Value x) {
  const Config& c = d.config;
  const Scope mlp = layer["shared_mlp"];
  const int inner = c.size("shared_intermediate_size");
  // GGUF files keep the gate apart.
  Value sum = mlp["gate_proj"].has("weight")
                  ? gated_mlp(mlp, x, inner, d.activation)
                  : fused_mlp(mlp["input_linear"], mlp["output_linear"], x, inner, d.activation);
  const int experts_held = count(c, "num_local_experts");
  if (experts_held == 0) return sum;
  const Scope moe = layer["block_sparse_moe"];
  const Value routes = route(score(moe["router"], x, experts_held), c.size("num_experts_per_tok"), {.normalise = true});
  return sum += experts(moe["experts"], x, routes, {experts_held, c.size("intermediate_size"), d.activation});
}

}  // namespace

Value granite_hybrid(Builder& b, const Config& c) {
  Decoder d(b, c);
  d.embedding_scale = c.number("embedding_multiplier", 1);
  d.residual_scale = c.number("residual_multiplier", 1);
  d.logit_scale = 1 / c.number("logits_scaling", 1);
  AttentionOptions options = c.text("position_embedding_type", "") == "rope" ? d.rotating_heads() : d.heads();
  options.scale = c.number("attention_multiplier");
  const auto mix = [&](const Scope& layer, int index, Value x) {
    return is_mamba_layer(c, index) ? granite_mamba(d, layer["mamba"], x) : attention(layer["self_attn"], x, options);
  };
  return d.run(mix, [&](const Scope& layer, int /*index*/, Value x) { return granite_feed(d, layer, x); });
}

}  // namespace quire
