// MiMo, which is Qwen2 with a module that predicts further tokens, and MiMo-V2-Flash.

#include "base/checked.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {
namespace {

// The makers' configs give sliding layers keys of their own, which transformers' leave out.
struct FlashHeads {
  FlashHeads(const Decoder& d, bool slides) : options(d.heads()), value_size(d.config.size("v_head_dim")) {
    const Config& c = d.config;
    if (slides) {
      options.heads = c.size("swa_num_attention_heads", options.heads);
      options.kv_heads = c.size("swa_num_key_value_heads", checked_mul(2, options.kv_heads, "the count of KV heads"));
      options.head_size = c.size("swa_head_dim", options.head_size);
      options.retention.window = c.size(c.has("sliding_window_size") ? "sliding_window_size" : "sliding_window");
      value_size = c.size("swa_v_head_dim", value_size);
    }
    options.sinks = c.flag(slides ? "add_swa_attention_sink_bias" : "add_full_attention_sink_bias", slides);
    options.sinks_name = "attention_sink_bias";
    options.rotations = slides ? sliding_rope(d.builder, c, options.head_size, c.number("swa_rope_theta", 10000))
                               : rope(d.builder, c, options.head_size);
    if (value_size > options.head_size || value_size < 2) {
      fail(ErrorKind::unsupported, "{}: v_head_dim is {}, but must be from 2 to head_dim", c.origin(), value_size);
    }
  }

  AttentionOptions options;
  int value_size;
};

// Gives each head of `from` columns `to`, which keep its last column last and the others in their places. A head
// that is widened and narrowed again is thus read from end to end, so ranks can take whole heads.
Value resize_heads(Value x, int from, int to) {
  if (from == to) return x;
  Shuffle op{.left = x.id};
  for (int first = 0; first < x.width(); first += from) {
    for (int i = 0; i < to; ++i) op.columns.push_back(first + (i + 1 < std::min(from, to) ? i : from - 1));
  }
  const auto width = static_cast<int>(op.columns.size());
  return x.builder->record(std::move(op), width);
}

// The cache's values are as wide as its keys, so the narrower ones are padded.
Value flash_attention(const Scope& scope, Value x, const Config& c, const FlashHeads& heads) {
  const AttentionOptions& options = heads.options;
  const LinearOptions biased{.bias = options.qkv_bias};
  Heads parts{linear(scope["q_proj"], x, options.query_width(), biased),
              linear(scope["k_proj"], x, options.key_width(), biased),
              linear(scope["v_proj"], x, options.kv_heads * heads.value_size, biased)};
  parts.value = resize_heads(parts.value, heads.value_size, options.head_size);
  const Value attended = resize_heads(attend(scope, parts, options), options.head_size, heads.value_size);
  return linear(scope["o_proj"], scaled(attended, c.number("attention_value_scale", 1)), x.width());
}

Value flash_mixture(const Decoder& d, const Scope& mlp, Value x) {
  const Config& c = d.config;
  const ExpertsOptions style{c.size("n_routed_experts"), c.size("moe_intermediate_size"), d.activation};
  return mixture(mlp, x, c.size("num_experts_per_tok"),
                 {.scoring = Scoring::sigmoid,
                  .bias = mlp["gate"].vector("e_score_correction_bias", style.count),
                  .groups = c.size("n_group", 1),
                  .kept_groups = c.size("topk_group", 1),
                  .group_leaders = 2,
                  .normalise = c.flag("norm_topk_prob", false),
                  .scale = real(c, "routed_scaling_factor", 1)},
                 style);
}

}  // namespace

// It has a name of its own so that its drafter can be told from Qwen2's lack of one.
Value mimo(Builder& b, const Config& c) { return qwen2(b, c); }

Value mimo_further(const Decoder& d, const Scope& layer, Value x) {
  AttentionOptions options = d.rotating_heads();
  options.qkv_bias = true;
  options.output_bias = false;
  return d.run_layer(layer, d.layers, x, Decoder::attention_block(options), d.mlp_block());
}

Value mimo_v2(Builder& b, const Config& c) {
  require_setting(c, "scoring_func", R"("sigmoid")");
  require_setting(c, "topk_method", R"("noaux_tc")");
  require_setting(c, "n_shared_experts", "0");
  require_setting(c, "attention_projection_layout", R"("split")");
  Decoder d(b, c);
  d.style.epsilon = real(c, "layernorm_epsilon", d.style.epsilon);
  const FlashHeads full(d, false);
  const FlashHeads sliding(d, true);
  const auto mix = [&](const Scope& layer, int index, Value x) {
    const bool is_listed = of_layer(c, "hybrid_layer_pattern", index, index > 0 && (index + 1) % 6 != 0 ? 1 : 0) != 0;
    return flash_attention(layer["self_attn"], x, c,
                           layer_is(c, index, "sliding_attention", is_listed) ? sliding : full);
  };
  return d.run(mix, [&](const Scope& layer, int index, Value x) {
    const bool is_sparse = layer_is_sparse(c, index, of_layer(c, "moe_layer_freq", index, index) != 0);
    return is_sparse ? flash_mixture(d, layer["mlp"], x) : d.mlp(layer["mlp"], x);
  });
}

Value mimo_v2_further(const Decoder& d, const Scope& layer, Value x) {
  const FlashHeads sliding(d, true);
  x += flash_attention(layer["self_attn"], d.normed(layer["input_layernorm"], x), d.config, sliding);
  return x += d.mlp(layer["mlp"], d.normed(layer["pre_mlp_layernorm"], x));
}

}  // namespace quire
