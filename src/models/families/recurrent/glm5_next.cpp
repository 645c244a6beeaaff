// GLM-5.3: Kimi Delta Attention and sparse latent attention, between hyper-connections.

#include "base/checked.h"
#include "base/json.h"
#include "checkpoint/tensors/host_tensor.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/delta_net.h"
#include "models/blocks/recurrent/kimi_delta.h"
#include "models/blocks/sparse/compressor.h"
#include "models/blocks/sparse/pools.h"
#include "models/blocks/streams.h"
#include "models/families/families.h"

namespace quire {
namespace {

// The maker's config has the bound among the linear layers' settings, where null stands for the usual one.
float floor_of(const Config& c) {
  constexpr float kUsualFloor = -5;
  const Config own = c.child("linear_attn_config");
  const bool is_among_own = own.json().contains("gate_lower_bound");
  const float floor = is_among_own ? decay_floor(own, "gate_lower_bound") : decay_floor(c, "linear_lower_bound");
  return floor == 0 && c.has("linear_attn_config") && own.flag("safe_gate", true) ? kUsualFloor : floor;
}

// It scores pools of tokens. A pool's key is its tokens' mean, under a learned softmax for each column.
Chooser pooling_indexer(const Scope& scope, Value x, const Config& c) {
  const int heads = c.size("index_n_heads");
  const int size = c.size("index_head_dim");
  const Pools pools = read_pools(c, "index_kpool", "index_topk");
  const WeightVector gate =
      scope.vector("index_kpool_compress_gate", checked_mul(size, x.width(), "the size of the indexer's gate"));
  const Value gates = x.builder->record(Linear{.weights = {host_tensor(gate.name, size, gate)}, .in = x.id}, size);
  // Their scales are positive, and so change no choice.
  const Value weights = linear(scope["weights_proj"], x, heads, {.role = MatrixRole::table});
  const Value projected = linear(scope["wk"], x, size);
  return [=, tail = c.flag("index_kpool_always_select_tail")](Value compressed_query) {
    const Value query =
        linear(scope["wq_b"], compressed_query, checked_mul(heads, size, "the width of the indexer's heads"));
    const Value keys = norm(scope["k_norm"], projected, {.kind = NormKind::layer, .epsilon = 1e-6F, .bias = true});
    const int cache = pool_into_cache(
        keys, pools.tokens,
        {.bias = scope.vector("index_kpool_compress_ape", checked_mul(pools.tokens, size, "the size of a pool")),
         .gates = gates.id});
    const ChooseKeys op{.cache = cache, .heads = heads, .query = query.id, .weights = weights.id};
    return Choice{.keys = choose_keys(*x.builder, op, pools.kept), .run = pools.tokens, .tail = tail};
  };
}

Value feed_forward(const Decoder& d, const Scope& scope, int index, Value x) {
  const Config& c = d.config;
  const GateLimit limit = hard_limit(Limiting::before, real(c, "swiglu_limit"));
  if (!layer_is_sparse(c, index, index >= count(c, "first_k_dense_replace"))) {
    return limited_mlp(scope, x, c.size("intermediate_size"), limit);
  }
  const ExpertsOptions style{
      .count = c.size("n_routed_experts"), .inner = c.size("moe_intermediate_size"), .limit = limit};
  Value sum = mixture(scope, x, c.size("num_experts_per_tok"),
                      {.scoring = Scoring::sigmoid,
                       .bias = scope["gate"].vector("e_score_correction_bias", style.count),
                       .groups = c.size("n_group", 1),
                       .kept_groups = c.size("topk_group", 1),
                       .group_leaders = 2,
                       .normalise = c.flag("norm_topk_prob", false),
                       .scale = real(c, "routed_scaling_factor")},
                      style);
  const int shared = checked_mul(count(c, "n_shared_experts"), style.inner, "the width of the shared experts");
  if (shared > 0) sum += limited_mlp(scope["shared_experts"], x, shared, limit);
  return sum;
}

}  // namespace

Value glm5_next(Builder& b, const Config& c) {
  require_setting(c, "hidden_act", R"("silu")");
  require_setting(c, "scoring_func", R"("sigmoid")");
  require_setting(c, "qk_rope_head_dim", "0");
  for (const char* key : {"mhc", "mla_use_nope", "index_kpool_compress"}) require_setting(c, key, "true");
  const Decoder d(b, c);
  const HyperConnections connections(d);
  const float floor = floor_of(c);

  std::optional<Choice> latest;
  const auto mix = [&](const Scope& scope, int index, Value x) {
    if (layer_is_linear(c, index, index % 4 != 3)) return kimi_delta(d, scope, x, floor);
    const Chooser own = shares_choice(c, index) ? Chooser() : pooling_indexer(scope["indexer"], x, c);
    if (!own && !latest) fail("{}: layer {} shares an indexer, but none is before it", c.origin(), index);
    const auto choose = [&](Value compressed_query) {
      if (own) latest = own(compressed_query);
      return *latest;
    };
    return latent_attention(scope, x, c, {.epsilon = d.style.epsilon, .choose = choose});
  };

  Value streams = connections.spread(d.start());
  for (int index = 0; index < d.layers; ++index) {
    const Scope own = d.enter(index, streams);
    streams = connections.half(streams, own, "hc_attn", own["input_layernorm"],
                               [&](Value x) { return mix(own["self_attn"], index, x); });
    streams = connections.half(streams, own, "hc_ffn", own["post_attention_layernorm"],
                               [&](Value x) { return feed_forward(d, own["mlp"], index, x); });
  }
  return d.head(streams, connections.mean(streams, d.model["norm"]));
}

// It has one residual stream. A drafter keeps no state, which an unfinished pool would be, so it attends to every key.
Value glm5_next_further(const Decoder& d, const Scope& layer, Value x) {
  const auto mix = [&](const Scope& own, int /*index*/, Value in) {
    // A GPU's tensor-core kernel for entries with no rotated part is that of chosen keys.
    const auto every_key = [](Value query) { return Choice{.keys = {query.builder}}; };
    return latent_attention(own["self_attn"], in, d.config, {.epsilon = d.style.epsilon, .choose = every_key});
  };
  const auto feed = [&](const Scope& own, int index, Value in) { return feed_forward(d, own["mlp"], index, in); };
  return d.run_layer(layer, d.layers - 1, x, mix, feed);
}

}  // namespace quire
