// Hy3.

#include "base/checked.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {
namespace {

Decoder::Block normed_heads_block(const Decoder& d) {
  AttentionOptions options = d.rotating_heads();
  options.qk_norm = QkNorm::by_head;
  return Decoder::attention_block(options);
}

Value hunyuan_mixture(const Decoder& d, const Scope& mlp, Value x) {
  const Config& c = d.config;
  const ExpertsOptions style{c.size(c.has("num_local_experts") ? "num_local_experts" : "num_experts"),
                             c.size(c.has("expert_hidden_dim") ? "expert_hidden_dim" : "moe_intermediate_size"),
                             d.activation};
  const Value routes = route(score(mlp["router.gate"], x, style.count), c.size("num_experts_per_tok"),
                             {.scoring = Scoring::sigmoid,
                              .bias = mlp.vector("expert_bias", style.count),
                              .normalise = c.flag("route_norm", true),
                              .scale = real(c, "router_scaling_factor")});
  Value sum = experts(mlp["experts"], x, routes, style);
  const int shared = checked_mul(count(c, "num_shared_experts"), style.inner, "the width of the shared experts");
  if (shared > 0) sum += gated_mlp(mlp["shared_mlp"], x, shared, d.activation, c.flag("mlp_bias", false));
  return sum;
}

}  // namespace

Value hy_v3(Builder& b, const Config& c) {
  for (const char* key : {"qk_norm", "moe_router_use_sigmoid", "moe_router_enable_expert_bias"}) {
    require_setting(c, key, "true");
  }
  Decoder d(b, c);
  d.mlp_bias = c.flag("mlp_bias", false);
  return d.run(normed_heads_block(d), [&](const Scope& layer, int index, Value x) {
    const bool is_sparse = layer_is_sparse(c, index, index >= count(c, "first_k_dense_replace", 1));
    return is_sparse ? hunyuan_mixture(d, layer["mlp"], x) : d.mlp(layer["mlp"], x);
  });
}

Value hy_v3_further(const Decoder& d, const Scope& layer, Value x) {
  return d.run_layer(layer, d.layers, x, normed_heads_block(d),
                     [&](const Scope& own, int /*index*/, Value in) { return hunyuan_mixture(d, own["mlp"], in); });
}

}  // namespace quire
