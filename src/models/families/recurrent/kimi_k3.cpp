// Kimi-K3: Kimi Linear's two kinds of layer, with latent experts and attention over earlier residuals.

#include <algorithm>

#include "base/checked.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/kimi_delta.h"
#include "models/families/families.h"

namespace quire {
namespace {

// The layers form blocks. The embedding and each finished block's sum are kept apart, and every half of a layer reads
// them, and its own block's sum so far, by attention.
class Residuals {
 public:
  explicit Residuals(const Decoder& d) : d_(d), sum_(d.start()) {}

  Value latest() const { return *sum_; }

  void add(Value x) {
    if (sum_) {
      *sum_ += x;
    } else {
      sum_ = x;
    }
  }

  void end_block() {
    finished_.push_back(sum_->id);
    sum_.reset();
  }

  Value read(const Scope& scope, const std::string& site, const Scope& norm) const {
    AttendResiduals op{d_.style.epsilon, query(scope, site), norm_weight(norm, d_.hidden, d_.style), finished_};
    op.sources.push_back(sum_->id);
    return d_.builder.record(std::move(op), d_.hidden);
  }

 private:
  // The product of a norm's weights and a projection's one row. GGUF stores only that.
  WeightVector query(const Scope& scope, const std::string& site) const {
    if (const Scope whole = scope[site + "_score"]; whole.has("weight")) return whole.vector("weight", d_.hidden);
    WeightVector product = scope[site + "_proj"].vector("weight", d_.hidden);
    std::ranges::transform(product, scope[site + "_norm"].vector("weight", d_.hidden), product.begin(),
                           std::multiplies{});
    return product;
  }

  const Decoder& d_;
  std::vector<ValueId> finished_;
  std::optional<Value> sum_;
};

// SiTU. A config gives no bound as null or 0.
GateLimit situ_limit(const Config& c) {
  const float gate = real(c, "activation_situ_beta", 0);
  const float up = real(c, "activation_situ_linear_beta", 0);
  if (gate < 0 || up < 0) fail("{}: activation_situ_beta and its linear_beta must not be negative", c.origin());
  return {Limiting::soft, gate > 0 ? gate : 1, up};
}

Value gated_latent_attention(const Scope& scope, Value x, const Config& c) {
  Value heads = latent_heads(scope, x, c, {});
  if (c.flag("mla_use_output_gate", false)) {
    heads = gated(Activation::sigmoid, linear(scope["g_proj"], x, heads.width()), heads);
  }
  return linear(scope["o_proj"], heads, x.width());
}

// The routed experts work on a narrower projection of `x`, where the config gives its width.
Value latent_mixture(const Decoder& d, const Scope& scope, Value x, const GateLimit& limit) {
  const Config& c = d.config;
  const ExpertsOptions style{.count = c.size("num_experts"), .inner = c.size("moe_intermediate_size"), .limit = limit};
  const int chosen = c.size("num_experts_per_token");
  const Value routes = route(score(scope["gate"], x, style.count), chosen,
                             {.scoring = Scoring::sigmoid,
                              .bias = scope["gate"].vector("e_score_correction_bias", style.count),
                              .groups = c.size("num_expert_group", 1),
                              .kept_groups = c.size("topk_group", 1),
                              .group_leaders = 2,
                              .normalise = chosen > 1 && c.flag("moe_renormalize", false),
                              .scale = real(c, "routed_scaling_factor")});
  const int latent = count(c, "routed_expert_hidden_size");
  Value sum =
      experts(scope["experts"], latent > 0 ? linear(scope["routed_expert_down_proj"], x, latent) : x, routes, style);
  if (latent > 0) {
    if (c.flag("latent_moe_use_norm", false)) sum = d.normed(scope["routed_expert_norm"], sum);
    sum = linear(scope["routed_expert_up_proj"], sum, x.width());
  }
  const int shared = checked_mul(count(c, "num_shared_experts"), style.inner, "the width of the shared experts");
  if (shared > 0) sum += limited_mlp(scope["shared_experts"], x, shared, limit);
  return sum;
}

}  // namespace

// Its lists count layers from 1.
Value kimi_k3(Builder& b, const Config& c) {
  require_setting(c, "hidden_act", R"("situ")");
  require_setting(c, "mla_use_nope", "true");
  require_setting(c, "moe_router_activation_func", R"("sigmoid")");
  require_setting(c, "moe_layer_freq", "1");
  require_setting(c, "attention_bias", "false");
  const Decoder d(b, c);
  const int period = c.size("attn_res_block_size");
  if (ceil_div(d.layers, period) >= kMaxResiduals) {
    fail(ErrorKind::unsupported, "{}: attn_res_block_size makes {} blocks of layers, but Quire has at most {}",
         c.origin(), ceil_div(d.layers, period), kMaxResiduals - 1);
  }
  const Config linear_layers = c.child("linear_attn_config");
  const float floor = decay_floor(linear_layers, "gate_lower_bound");
  const GateLimit limit = situ_limit(c);

  Residuals residuals(d);
  for (int index = 0; index < d.layers; ++index) {
    const Scope own = d.enter(index, residuals.latest());
    Value x = residuals.read(own, "self_attention_res", own["input_layernorm"]);
    if (index % period == 0) residuals.end_block();
    residuals.add(lists_layer(linear_layers, "kda_layers", index + 1) ? kimi_delta(d, own["self_attn"], x, floor)
                                                                      : gated_latent_attention(own["self_attn"], x, c));
    x = residuals.read(own, "mlp_res", own["post_attention_layernorm"]);
    residuals.add(index < count(c, "first_k_dense_replace")
                      ? limited_mlp(own["mlp"], x, c.size("intermediate_size"), limit)
                      : latent_mixture(d, own["block_sparse_moe"], x, limit));
  }
  return d.head(residuals.latest(), residuals.read(d.model, "output_attn_res", d.model["norm"]));
}

}  // namespace quire
