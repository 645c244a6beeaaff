// Ling 3: groups of layers with the delta rule, each ending in one of gated latent attention.

#include "base/checked.h"
#include "base/json.h"
#include "models/blocks/decoder.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/delta_net.h"
#include "models/families/families.h"

namespace quire {
namespace {

// Kimi Delta Attention, with a whole matrix each for the decay and the gate.
Value ling_delta(const Decoder& d, const Scope& scope, Value x) {
  constexpr std::string_view kWhat = "the width of the linear heads";
  const Config& c = d.config;
  const int heads = c.size("num_attention_heads");
  const AttentionOptions sizes{.heads = heads, .kv_heads = heads, .head_size = c.size("head_dim")};
  const int weights = checked_mul(sizes.query_width(), c.size("short_conv_kernel_size"), kWhat);
  const bool has_floor = c.flag("kda_safe_gate", true);
  const float floor = has_floor ? real(c, "kda_lower_bound") : 0;
  if (has_floor && floor >= 0) fail("{}: kda_lower_bound is {}, but must be negative", c.origin(), floor);

  const Heads projected = project_heads(scope, x, sizes);
  const Value decay = linear(scope["f_proj"], x, sizes.query_width());
  const Value gate = linear(scope["g_proj"], x, sizes.query_width());
  const Value beta = linear(scope["b_proj"], x, heads);
  const auto convolved = [&](Value in, const char* name) {
    return short_convolution(in, scope[name].vector("weight", weights));
  };
  const Value out =
      delta_rule(scope, {heads, heads, convolved(projected.query, "q_conv1d"), convolved(projected.key, "k_conv1d"),
                         convolved(projected.value, "v_conv1d"), decay, beta, floor});
  return linear(scope["o_proj"], gated(Activation::sigmoid, gate, norm(scope["o_norm"], out, d.style, heads)),
                d.hidden);
}

// The config's partial_rotary_factor is that of the whole head, of which qk_rope_head_dim is already the part.
Decoder::Block gated_latent_block(const Decoder& d) {
  const Config& c = d.config;
  Json parameters = c.child("rope_parameters").json();
  parameters["rope_theta"] = rope_theta(c);
  parameters["partial_rotary_factor"] = 1;
  const LatentOptions options{.rotations = rope_with(d.builder, c, parameters, c.size("qk_rope_head_dim")),
                              .score_factor = yarn_score_factor(c),
                              .epsilon = d.style.epsilon};
  return [&d, options](const Scope& layer, int /*index*/, Value x) {
    const Scope mixer = layer["attention"];
    const Value gate = linear(mixer["g_proj"], x, d.config.size("num_attention_heads"));
    return linear(mixer["dense"], gated(Activation::sigmoid, gate, latent_heads(mixer, x, d.config, options)),
                  d.hidden);
  };
}

Decoder::Block ling_mixture_block(const Decoder& d) {
  return [&d](const Scope& layer, int index, Value x) {
    const Config& c = d.config;
    const Scope mlp = layer["mlp"];
    if (index < count(c, "first_k_dense_replace")) return d.mlp(mlp, x);
    const ExpertsOptions style{.count = c.size("num_experts"),
                               .inner = c.size("moe_intermediate_size"),
                               .limit = limit_of_layer(c, "expert_swiglu_limit_list", index)};
    Value sum = mixture(mlp, x, c.size("num_experts_per_tok"),
                        {.scoring = Scoring::sigmoid,
                         .bias = mlp["gate"].vector("expert_bias", style.count),
                         .groups = c.size("n_group", 1),
                         .kept_groups = c.size("topk_group", 1),
                         .group_leaders = 2,
                         .normalise = c.flag("norm_topk_prob", true),
                         .scale = real(c, "routed_scaling_factor", 1)},
                        style);
    const int shared = checked_mul(count(c, "num_shared_experts"),
                                   c.size("moe_shared_expert_intermediate_size", style.inner), "the shared experts");
    if (shared == 0) return sum;
    return sum +=
           limited_mlp(mlp["shared_experts"], x, shared, limit_of_layer(c, "share_expert_swiglu_limit_list", index));
  };
}

}  // namespace

Value ling3(Builder& b, const Config& c) {
  for (const char* key : {"no_kda_lora", "rope_interleave", "moe_router_enable_expert_bias"}) {
    require_setting(c, key, "true");
  }
  for (const char* key : {"score_function", "scoring_func"}) require_setting(c, key, R"("sigmoid")");
  require_setting(c, "gated_attention_proj_granularity_type", R"("head_wise")");
  require_setting(c, "hidden_act", R"("silu")");
  const Scope model = b["model"];
  const Decoder d(b, c, model,
                  model["word_embeddings"].matrix(c.size("vocab_size"), c.size("hidden_size"), MatrixRole::table));
  const Decoder::Block latent = gated_latent_block(d);
  const int group = c.size("layer_group_size");
  const auto mix = [&](const Scope& layer, int index, Value x) {
    // The layers that fill no whole group all have attention.
    const bool attends = (index + 1) % group == 0 || index >= d.layers / group * group;
    return attends ? latent(layer, index, x) : ling_delta(d, layer["attention"], x);
  };
  return d.run(mix, ling_mixture_block(d));
}

Value ling3_further(const Decoder& d, const Scope& layer, Value x) {
  return d.run_layer(layer, d.layers, x, gated_latent_block(d), ling_mixture_block(d));
}

}  // namespace quire
