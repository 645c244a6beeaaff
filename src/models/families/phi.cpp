#include "base/error.h"
#include "base/json.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {
namespace {

// Most configs name a window that is no shorter than the context.
Retention phi_window(const Decoder& d) {
  return d.window_if(d.config.size("sliding_window", INT32_MAX) < d.config.size("max_position_embeddings"));
}

// The mixture's LongRoPE states its scale for each of the two ranges of length.
Value stated_rope(Builder& b, const Config& c, int head_size) {
  const Config stated = c.child("rope_parameters");
  if (!stated.has("long_factor")) return rope(b, c, head_size);
  const bool is_long = b.numerics().max_length.value_or(0) > context_lengths(c, INT32_MAX).usual;
  Json parameters = stated.json();
  parameters["rope_theta"] = rope_theta(c);
  parameters["attention_factor"] = stated.number(is_long ? "long_mscale" : "short_mscale");
  for (const char* key : {"long_mscale", "short_mscale"}) parameters.erase(key);
  return rope_with(b, c, parameters, head_size);
}

}  // namespace

// Phi-1 and Phi-2: attention and the MLP both read one norm.
Value phi(Builder& b, const Config& c) {
  Decoder d(b, c);
  d.style = {NormKind::layer, real(c, "layer_norm_eps", 1e-5), true};
  d.head_bias = true;
  AttentionOptions options = d.rotating_heads();
  options.qkv_bias = true;
  Value x = d.start();
  for (int index = 0; index < d.layers; ++index) {
    const Scope layer = d.enter(index, x);
    const Scope mixer = layer["self_attn"];
    const Value normed = d.normed(layer["input_layernorm"], x);
    Heads heads = project_heads(mixer, normed, options);
    if (c.flag("qk_layernorm", false)) {
      heads.query = norm(mixer["q_layernorm"], heads.query, d.style, options.heads);
      heads.key = norm(mixer["k_layernorm"], heads.key, d.style, options.kv_heads);
    }
    x += linear(mixer["dense"], attend(mixer, heads, options), d.hidden, {.bias = true});
    const Value expanded = linear(layer["mlp.fc1"], normed, c.size("intermediate_size"), {true, d.activation});
    x += linear(layer["mlp.fc2"], expanded, d.hidden, {.bias = true});
  }
  return d.finish(x, "final_layernorm");
}

// Phi-3 and Phi-4.
Value phi3(Builder& b, const Config& c) {
  const Decoder d(b, c);
  AttentionOptions options = d.rotating_heads();
  options.retention = phi_window(d);
  const auto mix = [&](const Scope& layer, int /*index*/, Value x) {
    const Scope mixer = layer["self_attn"];
    const FusedProjection all(mixer["qkv_proj"], x, options.fused_width(), options.qkv_bias);
    return linear(mixer["o_proj"], attend(mixer, split_heads(all, options), options), d.hidden);
  };
  return d.run(mix, [&](const Scope& layer, int /*index*/, Value x) {
    return fused_mlp(layer["mlp.gate_up_proj"], layer["mlp.down_proj"], x, c.size("intermediate_size"), d.activation);
  });
}

Value phi_moe(Builder& b, const Config& c) {
  require_setting(c, "num_experts_per_tok", "2");
  Decoder d(b, c);
  d.style = {NormKind::layer, d.style.epsilon, true};
  d.head_bias = c.flag("lm_head_bias", false);
  AttentionOptions options = d.heads();
  options.rotations = stated_rope(b, c, options.head_size);
  options.retention = phi_window(d);
  const ExpertsOptions style{c.size("num_local_experts"), c.size("intermediate_size"), d.activation};
  const float margin = 2 * real(c, "router_jitter_noise");
  if (style.count < 2 || margin < 0) {
    fail("{}: num_local_experts must be at least 2, and router_jitter_noise at least 0", c.origin());
  }
  return d.run(Decoder::attention_block(options), [&](const Scope& layer, int /*index*/, Value x) {
    const Scope mlp = layer["block_sparse_moe"];
    const Value routes = b.record(SparseMixer{margin, score(mlp["gate"], x, style.count).id}, 2 * 2, DType::f32);
    return experts(mlp["experts"], x, routes, style);
  });
}

}  // namespace quire
