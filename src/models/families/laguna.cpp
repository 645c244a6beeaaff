#include <algorithm>

#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {

Value laguna(Builder& b, const Config& c) {
  require_setting(c, "moe_apply_router_weight_on_input", "false");
  const Decoder d(b, c);
  AttentionOptions full = d.rotating_heads();
  full.qk_norm = QkNorm::by_head;
  AttentionOptions sliding = full;
  sliding.rotations = sliding_rope(b, c, full.head_size, rope_theta(c));
  const std::vector<int64_t> head_counts = c.integers("num_attention_heads_per_layer");
  const bool gates_heads = has_setting(c, "gating", "true") || has_setting(c, "gating", R"("per-head")");

  const auto mix = [&](const Scope& layer, int index, Value x) {
    const Scope mixer = layer["self_attn"];
    const bool slides = layer_is(c, index, "sliding_attention", false);
    AttentionOptions options = slides ? sliding : full;
    options.retention = d.window_if(slides);
    if (index < std::ssize(head_counts))
      options.heads = static_cast<int>(std::clamp<int64_t>(head_counts[index], 0, d.hidden));
    const Heads heads = project_heads(mixer, x, options);
    const Value gate = linear(mixer["g_proj"], x, gates_heads ? options.heads : options.query_width());
    return linear(mixer["o_proj"], gated(Activation::softplus, gate, attend(mixer, heads, options)), d.hidden,
                  {.bias = options.output_bias});
  };
  return d.run(mix, [&](const Scope& layer, int index, Value x) {
    const Scope mlp = layer["mlp"];
    if (!layer_is_sparse(c, index, index > 0)) return d.mlp(mlp, x);
    const ExpertsOptions style{c.size("num_experts"), c.size("moe_intermediate_size"), d.activation};
    const Value logits = scaled(score(mlp["gate"], x, style.count), 1, real(c, "moe_router_logit_softcapping", 0));
    const Value routes = route(logits, c.size("num_experts_per_tok"),
                               {.scoring = Scoring::sigmoid,
                                .bias = mlp["experts"].vector("e_score_correction_bias", style.count),
                                .normalise = true,
                                .scale = real(c, "moe_routed_scaling_factor", 1)});
    Value sum = experts(mlp["experts"], x, routes, style);
    return sum += gated_mlp(mlp["shared_expert"], x, c.size("shared_expert_intermediate_size"), d.activation);
  });
}

}  // namespace quire
