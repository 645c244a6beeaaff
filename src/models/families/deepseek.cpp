// DeepSeek V2, V3 and V3.2, and the families that share their mixture of experts.

#include "base/checked.h"
#include "models/blocks/decoder.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/kimi_delta.h"
#include "models/families/families.h"

namespace quire {
namespace {

// Where a family keeps its mixture, and what its config calls the settings.
struct Spelling {
  const char* scope = "mlp";
  const char* experts = "n_routed_experts";
  const char* chosen = "num_experts_per_tok";
  const char* shared = "n_shared_experts";
  const char* groups = "n_group";
  const char* normalise = "norm_topk_prob";
};

// V3 scores by sigmoid, with a bias that only steers the choice. V2 scores by softmax, and alone ranks a group of
// experts by its best rather than its best two. With `shared_first` the shared experts run beside the router. That is
// quicker, but the order of ops is part of the fingerprint under which KV entries are stored.
Decoder::Block mixture_block(const Decoder& d, Scoring scoring, const Spelling& keys = {}, int group_leaders = 2,
                             bool shared_first = false) {
  require_setting(d.config, "scoring_func", scoring == Scoring::softmax ? R"("softmax")" : R"("sigmoid")");
  require_setting(d.config, "moe_layer_freq", "1");
  return [&d, scoring, keys, group_leaders, shared_first](const Scope& layer, int index, Value x) {
    const Config& c = d.config;
    const Scope scope = layer[keys.scope];
    if (!layer_is_sparse(c, index, index >= count(c, "first_k_dense_replace"))) {
      return d.mlp(scope["up_proj"].has("weight") ? scope : layer["mlp"], x);
    }
    const ExpertsOptions style{c.size(keys.experts), c.size("moe_intermediate_size"), d.activation};
    Route how{.scoring = scoring,
              .group_leaders = group_leaders,
              .normalise = c.flag(keys.normalise, false),
              .scale = real(c, "routed_scaling_factor")};
    if (scoring == Scoring::sigmoid) how.bias = scope["gate"].vector("e_score_correction_bias", style.count);
    if (c.text("topk_method", "") != "greedy") {
      how.groups = c.size(keys.groups, 1);
      how.kept_groups = c.size("topk_group", 1);
    }
    const int shared = checked_mul(count(c, keys.shared), style.inner, "the width of the shared experts");
    if (shared_first && shared > 0) {
      const Value logits = score(scope["gate"], x, style.count);
      const Value own = gated_mlp(scope["shared_experts"], x, shared, d.activation);
      return experts(scope["experts"], x, route(logits, c.size(keys.chosen), std::move(how)), style) += own;
    }
    Value sum = mixture(scope, x, c.size(keys.chosen), std::move(how), style);
    if (shared > 0) sum += gated_mlp(scope["shared_experts"], x, shared, d.activation);
    return sum;
  };
}

Decoder::Block latent_block(const Decoder& d, const GrowingRope& turns) {
  const Config& c = d.config;
  const LatentOptions options{turns.rotations, c.flag("rope_interleave", false), yarn_score_factor(c), turns.growth};
  return [&c, options](const Scope& layer, int /*index*/, Value x) {
    return latent_attention(layer["self_attn"], x, c, options);
  };
}

Decoder::Block latent_block(const Decoder& d) {
  return latent_block(d, {rope(d.builder, d.config, d.config.size("qk_rope_head_dim")), {}});
}

// A layer without an indexer attends to the keys that the last indexer chose. The MTP module always has one.
Decoder::Block indexed_block(const Decoder& d, bool may_share) {
  const Config& c = d.config;
  const Value rotations = rope(d.builder, c, c.size("qk_rope_head_dim"));
  return [&c, rotations, may_share, last = Choice{}](const Scope& layer, int index, Value x) mutable {
    const Scope scope = layer["self_attn"];
    Chooser own;
    if (!may_share || !shares_choice(c, index)) {
      own = lightning_indexer(scope["indexer"], x, c, rotations, c.flag("indexer_rope_interleave", false));
    }
    const auto choose = [&](Value query) { return own ? last = own(query) : last; };
    return latent_attention(scope, x, c,
                            {.rotations = rotations,
                             .interleaved = c.flag("rope_interleave", true),
                             .score_factor = yarn_score_factor(c),
                             .choose = choose});
  };
}

Decoder::Block glm_attention_block(const Decoder& d) {
  AttentionOptions options = d.rotating_heads();
  options.output_bias = false;
  options.qk_norm = d.config.flag("use_qk_norm", false) ? QkNorm::by_head : QkNorm::none;
  return Decoder::attention_block(options);
}

}  // namespace

Value deepseek_v2(Builder& b, const Config& c) {
  // The maker's code would then leave out routed_scaling_factor, and transformers ignores the setting.
  require_setting(c, "norm_topk_prob", "false");
  if (c.text("topk_method") != "greedy") require_setting(c, "topk_method", R"("group_limited_greedy")");
  const Decoder d(b, c);
  return d.run(latent_block(d), mixture_block(d, Scoring::softmax, {}, 1));
}

Value deepseek_v3(Builder& b, const Config& c) {
  require_setting(c, "topk_method", R"("noaux_tc")");
  const Decoder d(b, c);
  return d.run(latent_block(d), mixture_block(d, Scoring::sigmoid));
}

Value deepseek_v32(Builder& b, const Config& c) {
  require_setting(c, "topk_method", R"("noaux_tc")");
  require_setting(c, "mlp_bias", "false");
  const Decoder d(b, c);
  return d.run(indexed_block(d, true), mixture_block(d, Scoring::sigmoid, {}, 2, true));
}

// transformers writes the rotated part as a share of the whole head.
Value mistral4(Builder& b, const Config& c) {
  const Decoder d(b, c);
  const int plain = c.child("rope_parameters").has("partial_rotary_factor") ? c.size("qk_nope_head_dim") : 0;
  const GrowingRope turns = growing_rope(b, c, checked_add(plain, c.size("qk_rope_head_dim"), "the size of a head"));
  return d.run(latent_block(d, turns), mixture_block(d, Scoring::softmax));
}

Value glm4_moe(Builder& b, const Config& c) {
  const Decoder d(b, c);
  return d.run(glm_attention_block(d), mixture_block(d, Scoring::sigmoid));
}

Value deepseek_v3_further(const Decoder& d, const Scope& layer, Value x) {
  return d.run_layer(layer, d.layers - 1, x, latent_block(d), mixture_block(d, Scoring::sigmoid));
}

Value deepseek_v32_further(const Decoder& d, const Scope& layer, Value x) {
  return d.run_layer(layer, d.layers - 1, x, indexed_block(d, false), mixture_block(d, Scoring::sigmoid, {}, 2, true));
}

Value glm4_moe_further(const Decoder& d, const Scope& layer, Value x) {
  return d.run_layer(layer, d.layers - 1, x, glm_attention_block(d), mixture_block(d, Scoring::sigmoid));
}

// Its latent layers have no RoPE, and its lists count layers from 1.
Value kimi_linear(Builder& b, const Config& c) {
  require_setting(c, "hidden_act", R"("silu")");
  require_setting(c, "mla_use_nope", "true");
  require_setting(c, "moe_router_activation_func", R"("sigmoid")");
  const Decoder d(b, c);
  const auto mix = [&](const Scope& layer, int index, Value x) {
    const Config own = c.child("linear_attn_config");
    const bool is_listed =
        own.has("kda_layers") ? lists_layer(own, "kda_layers", index + 1) : index == 0 || index % 4 != 0;
    const bool is_linear = layer_is(c, index, "linear_attention", is_listed);
    return is_linear ? kimi_delta(d, layer["self_attn"], x) : latent_attention(layer["self_attn"], x, c, {});
  };
  return d.run(mix, mixture_block(d, Scoring::sigmoid,
                                  {"block_sparse_moe", "num_experts", "num_experts_per_token", "num_shared_experts",
                                   "num_expert_group", "moe_renormalize"}));
}

}  // namespace quire
