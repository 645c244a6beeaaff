// MiniMax-M3. Its maker and transformers spell both the config and the tensors differently, and each is read.

#include <algorithm>

#include "base/checked.h"
#include "base/json.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {
namespace {

// The maker's lists have a 1 or a 0 for each layer.
bool is_marked(const Config& config, std::string_view key, int layer, bool otherwise) {
  if (!config.has(key)) return otherwise;
  const std::vector<int64_t> marks = config.integers(key);
  if (layer >= std::ssize(marks)) fail("{}: {} has no entry for layer {}", config.origin(), key, layer);
  return marks[layer] != 0;
}

// Each KV head chooses its own blocks of keys.
Choice choose_blocks(const Decoder& d, const Scope& scope, int layer, Value x, Value rotations) {
  const Config& c = d.config;
  const Config makers = c.child("sparse_attention_config");
  require_setting(makers, "use_sparse_attention", "true");
  require_setting(makers, "sparse_score_type", R"("max")");
  require_setting(makers, "sparse_init_block", "0");
  if (!is_marked(makers, "sparse_disable_index_value", layer, true)) {
    fail(ErrorKind::unsupported, "{}: sparse_disable_index_value gives layer {}'s indexer values, which Quire lacks",
         c.origin(), layer);
  }
  const int heads = makers.size("sparse_num_index_heads", c.size("index_n_heads"));
  const int size = makers.size("sparse_index_dim", c.size("index_head_dim"));
  const int block = makers.size("sparse_block_size", c.size("index_block_size"));
  if (rotations.width() > size) {
    fail("{}: the indexer's heads of {} are smaller than the {} that are rotated", c.origin(), size, rotations.width());
  }
  const auto part = [&, is_nested = scope["indexer.q_proj"].has("weight")](const std::string& name) {
    return scope[(is_nested ? "indexer." : "index_") + name];
  };
  const int width = checked_mul(heads, size, "the width of the indexer's heads");
  const int cache = d.builder.add_cache({.kv_heads = 1, .head_size = size, .latent_size = size, .stride = 1});
  const Value query = d.builder.record(PrepareAttention{.cache = cache,
                                                        .heads = heads,
                                                        .query_norm = norm_weight(part("q_norm"), size, d.style),
                                                        .key_norm = norm_weight(part("k_norm"), size, d.style),
                                                        .epsilon = d.style.epsilon,
                                                        .query = linear(part("q_proj"), x, width).id,
                                                        .key = linear(part("k_proj"), x, size).id,
                                                        .rotations = rotations.id},
                                       width);
  const ChooseKeys op{.cache = cache,
                      .heads = heads,
                      .block = block,
                      .latest = count(makers, "sparse_local_block", count(c, "index_local_blocks")),
                      .query = query.id};
  return {choose_keys(d.builder, op, makers.size("sparse_topk_blocks", c.size("index_topk_blocks"))), heads, block};
}

Value shifted_mlp(const Scope& scope, Value x, int inner, const GateLimit& limit) {
  if (!scope["gate_up_proj"].has("weight")) return limited_mlp(scope, x, inner, limit);
  const int both = checked_mul(2, inner, "the width of the gate and up projections");
  const FusedProjection projection(scope["gate_up_proj"], x, both, false);
  const Value gate = projection.part({0, inner, both});
  const Value up = projection.part({inner, inner, both});
  return linear(scope["down_proj"], gated(Activation::silu, gate, up, limit), x.width());
}

GateLimit gate_limit(const Config& c) {
  const GateLimit limit{Limiting::shifted, real(c, "swiglu_limit")};
  if (!(limit.gate > 0)) fail("{}: swiglu_limit is {}, but must be positive", c.origin(), limit.gate);
  return limit;
}

Value mixture(const Config& c, const Scope& layer, Value x) {
  const GateLimit limit = gate_limit(c);
  const bool is_makers = !layer["mlp.gate"].has("e_score_correction_bias");
  const Scope scope = layer[is_makers ? "block_sparse_moe" : "mlp"];
  const ExpertsOptions style{c.size("num_local_experts"), c.size("intermediate_size"), Activation::silu, limit};
  // The products of x are neighbours, so that a backend can run them side by side.
  const Value logits = score(scope["gate"], x, style.count);
  const Value shared = shifted_mlp(scope["shared_experts"], x, c.size("shared_intermediate_size"), limit);
  const Value routes =
      route(logits, c.size("num_experts_per_tok"),
            {.scoring = Scoring::sigmoid,
             .bias = (is_makers ? scope : scope["gate"]).vector("e_score_correction_bias", style.count),
             .normalise = true,
             .scale = real(c, "routed_scaling_factor")});
  return experts(scope["experts"], x, routes, style) += shared;
}

Value feed_forward(const Config& c, const Scope& layer, int index, Value x) {
  if (layer_is_sparse(c, index, is_marked(c, "moe_layer_freq", index, true))) return mixture(c, layer, x);
  // transformers saves a multimodal checkpoint's dense layers under the mixture's name.
  const Scope scope = layer[layer["block_sparse_moe.up_proj"].has("weight") ? "block_sparse_moe" : "mlp"];
  return shifted_mlp(scope, x, c.size("dense_intermediate_size"), gate_limit(c));
}

Decoder::Block attention_block(const Decoder& d, bool always_chooses) {
  const Config& c = d.config;
  AttentionOptions options = d.heads();
  options.qk_norm = QkNorm::by_head;
  const bool has_share = c.child("rope_parameters").has("partial_rotary_factor");
  const int rotated =
      has_share ? options.head_size : std::min(c.size("rotary_dim", options.head_size), options.head_size);
  const Value rotations = rope(d.builder, c, rotated);
  options.rotations = rotations;
  return [&d, &c, options, rotations, always_chooses](const Scope& layer, int index, Value x) {
    const Scope scope = layer["self_attn"];
    const bool is_listed = is_marked(c.child("sparse_attention_config"), "sparse_attention_freq", index, false);
    const Heads heads = project_heads(scope, x, options);
    AttentionOptions own = options;
    if (always_chooses || layer_is(c, index, "minimax_m3_sparse", is_listed)) {
      own.choice = choose_blocks(d, scope, index, x, rotations);
    }
    return linear(scope["o_proj"], attend(scope, heads, own), x.width());
  };
}

}  // namespace

// The maker's config calls the activation swigluoai, which is SiLU within gate_limit().
Config minimax_m3_settings(const Config& c) {
  auto settings = std::make_shared<Json>(c.json());
  if (c.text("hidden_act", "silu") == "swigluoai") settings->erase("hidden_act");
  return {std::move(settings), c.origin()};
}

Value minimax_m3(Builder& b, const Config& c) {
  for (const char* key : {"use_qk_norm", "use_gemma_norm", "use_routing_bias"}) require_setting(c, key, "true");
  require_setting(c, "qk_norm_type", R"("per_head")");
  require_setting(c, "attention_output_gate", "false");
  require_setting(c, "scoring_func", R"("sigmoid")");
  require_setting(c, "swiglu_alpha", "1.702");
  require_setting(c, "swiglu_beta", "1");
  const Config plain = minimax_m3_settings(c);
  require_setting(plain, "hidden_act", R"("silu")");
  Decoder d(b, plain);
  d.style.offset = 1;
  return d.run(attention_block(d, false),
               [&](const Scope& layer, int index, Value x) { return feed_forward(c, layer, index, x); });
}

// The config's lists end before this layer, so its indexer has the last layer's settings.
Value minimax_m3_further(const Decoder& d, const Scope& layer, Value x) {
  return d.run_layer(layer["transformer_layer"], d.layers - 1, x, attention_block(d, true),
                     [&](const Scope& own, int, Value in) { return mixture(d.config, own, in); });
}

}  // namespace quire
