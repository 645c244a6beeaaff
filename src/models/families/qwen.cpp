// Qwen2 to Qwen3.6: dense, mixtures, and hybrids with a gated delta net.

#include "models/families/qwen.h"

#include "base/checked.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/delta_net.h"
#include "models/families/families.h"
#include "models/family.h"

namespace quire {
namespace qwen {

AttentionOptions normed_heads(const Decoder& d) {
  AttentionOptions options = d.rotating_heads();
  options.qk_norm = QkNorm::by_head;
  return options;
}

Decoder::Block mixture_block(const Decoder& d, bool has_shared_expert, bool normalise) {
  return [&d, has_shared_expert, normalise](const Scope& layer, int index, Value x) {
    const Config& c = d.config;
    const Scope mlp = layer["mlp"];
    if (lists_layer(c, "mlp_only_layers", index) || (index + 1) % c.size("decoder_sparse_step", 1) != 0)
      return d.mlp(mlp, x);
    const int count = c.size(c.has("num_local_experts") ? "num_local_experts" : "num_experts");
    Value sum = mixture(mlp, x, c.size("num_experts_per_tok"), {.normalise = normalise},
                        {count, c.size("moe_intermediate_size"), d.activation});
    if (!has_shared_expert) return sum;
    const Value shared = gated_mlp(mlp["shared_expert"], x, c.size("shared_expert_intermediate_size"), d.activation);
    return sum +=
           gated(Activation::sigmoid, linear(mlp["shared_expert_gate"], x, 1, {.role = MatrixRole::table}), shared);
  };
}

// Each head's rows of q_proj are its query's, then those of a gate on its output.
Value gated_attention(const Scope& scope, Value x, const AttentionOptions& options) {
  const int size = options.head_size;
  const FusedProjection both(scope["q_proj"], x, checked_mul(2, options.query_width(), "the width of q_proj"),
                             options.qkv_bias);
  const Value gate = both.part({size, size, 2 * size});
  const Heads heads{both.part({0, size, 2 * size}),
                    linear(scope["k_proj"], x, options.key_width(), {.bias = options.qkv_bias}),
                    linear(scope["v_proj"], x, options.key_width(), {.bias = options.qkv_bias})};
  return linear(scope["o_proj"], gated(Activation::sigmoid, gate, attend(scope, heads, options)), x.width(),
                {.bias = options.output_bias});
}

// Qwen3-Next interleaves the projections by key head.
Value delta_net(const Decoder& d, const Scope& scope, Value x, bool is_interleaved, Activation gating) {
  constexpr std::string_view kWhat = "the width of the linear heads";
  const Config& c = d.config;
  DeltaInputs in{.key_heads = c.size("linear_num_key_heads"), .value_heads = c.size("linear_num_value_heads")};
  const int keys = checked_mul(in.key_heads, c.size("linear_key_head_dim"), kWhat);
  const int values = checked_mul(in.value_heads, c.size("linear_value_head_dim"), kWhat);
  const int width = checked_mul(2, checked_add(keys, values, kWhat), kWhat) - values;
  Value mixed;
  Value gate;
  if (is_interleaved) {
    const int key = keys / in.key_heads;
    const int value = values / in.key_heads;
    const int period = 2 * (key + value);
    const FusedProjection all(scope["in_proj_qkvz"], x, width + values, false);
    mixed = all.parts({{0, key, period}, {key, key, period}, {2 * key, value, period}});
    gate = all.part({2 * key + value, value, period});
    const Value both = linear(scope["in_proj_ba"], x, 2 * in.value_heads);
    const int group = std::max(1, in.value_heads / in.key_heads);
    in.beta = pick_columns(both, {0, group, 2 * group});
    in.decay = pick_columns(both, {group, group, 2 * group});
  } else {
    mixed = linear(scope["in_proj_qkv"], x, width);
    gate = linear(scope["in_proj_z"], x, values);
    in.beta = linear(scope["in_proj_b"], x, in.value_heads);
    in.decay = linear(scope["in_proj_a"], x, in.value_heads);
  }
  mixed = short_convolution(
      mixed, scope["conv1d"].vector("weight", checked_mul(width, c.size("linear_conv_kernel_dim"), kWhat)));
  in.query = mixed.columns(0, keys);
  in.key = mixed.columns(keys, keys);
  in.value = mixed.columns(2 * keys, values);
  const Value normed = norm(scope["norm"], delta_rule(scope, in), {.epsilon = d.style.epsilon}, in.value_heads);
  return linear(scope["out_proj"], gated(gating, gate, normed), x.width());
}

}  // namespace qwen

namespace {

// Qwen's configs name a window whether or not any layer uses it.
Decoder::Block windowed_attention(const Decoder& d, AttentionOptions options, int first_sliding) {
  require_setting(d.config, "dual_chunk_attention_config", "null");
  return [&d, options, first_sliding](const Scope& layer, int index, Value x) mutable {
    const bool slides =
        d.config.flag("use_sliding_window", false) && d.config.has("sliding_window") && index >= first_sliding;
    options.retention = d.window_if(layer_is(d.config, index, "sliding_attention", slides));
    return attention(layer["self_attn"], x, options);
  };
}

// Qwen3-Next has a setting, which Qwen3.5 lacks.
Decoder::Block hybrid_mixture_block(const Decoder& d) {
  const bool is_next = family_of(d.config).record == qwen3_next;
  return qwen::mixture_block(d, true, !is_next || d.config.flag("norm_topk_prob", false));
}

Value hybrid(Builder& b, const Config& c, bool is_mixture, bool is_interleaved) {
  require_setting(c, "hidden_act", R"("silu")");
  require_setting(c, "attn_output_gate", "true");
  require_setting(c, "output_gate_type", R"("swish")");
  Decoder d(b, c);
  d.style.offset = 1;
  const AttentionOptions options = qwen::normed_heads(d);
  const auto mix = [&](const Scope& layer, int index, Value x) {
    const bool is_linear =
        layer_is(c, index, "linear_attention", (index + 1) % c.size("full_attention_interval", 4) != 0);
    return is_linear ? qwen::delta_net(d, layer["linear_attn"], x, is_interleaved)
                     : qwen::gated_attention(layer["self_attn"], x, options);
  };
  return d.run(mix, is_mixture ? hybrid_mixture_block(d) : d.mlp_block());
}

Value further_layer(const Decoder& d, const Scope& layer, Value x, const Decoder::Block& feed) {
  const AttentionOptions options = qwen::normed_heads(d);
  const auto mix = [&](const Scope& own, int /*index*/, Value in) {
    return qwen::gated_attention(own["self_attn"], in, options);
  };
  return d.run_layer(layer, d.layers - 1, x, mix, feed);
}

}  // namespace

Value qwen2(Builder& b, const Config& c) {
  const Decoder d(b, c);
  AttentionOptions options = d.rotating_heads();
  options.qkv_bias = true;
  options.output_bias = false;
  return d.run(windowed_attention(d, options, count(c, "max_window_layers", 28)), d.mlp_block());
}

Value qwen3(Builder& b, const Config& c) {
  const Decoder d(b, c);
  return d.run(windowed_attention(d, qwen::normed_heads(d), count(c, "max_window_layers", 28)), d.mlp_block());
}

Value qwen3_moe(Builder& b, const Config& c) {
  const Decoder d(b, c);
  return d.run(windowed_attention(d, qwen::normed_heads(d), 0),
               qwen::mixture_block(d, false, c.flag("norm_topk_prob", false)));
}

Value qwen3_next(Builder& b, const Config& c) { return hybrid(b, c, true, true); }
Value qwen3_5(Builder& b, const Config& c) { return hybrid(b, c, false, false); }
Value qwen3_5_moe(Builder& b, const Config& c) { return hybrid(b, c, true, false); }

Value qwen3_5_further(const Decoder& d, const Scope& layer, Value x) {
  return further_layer(d, layer, x, d.mlp_block());
}

Value qwen3_5_moe_further(const Decoder& d, const Scope& layer, Value x) {
  return further_layer(d, layer, x, hybrid_mixture_block(d));
}

}  // namespace quire
