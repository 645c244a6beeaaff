// Step 3.5 and 3.7. Their makers' configs have lists with an entry for each layer, those that predict further tokens
// included, where transformers' have a setting for each kind of layer.

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {
namespace {

// The first of the keys that the config has, or else the last.
std::string_view spelling(const Config& c, std::initializer_list<std::string_view> keys) {
  return *std::find_if(keys.begin(), keys.end() - 1, [&](std::string_view key) { return c.has(key); });
}

bool is_sliding(const Decoder& d, int index) {
  const Config& c = d.config;
  if (index < d.layers || index < std::ssize(c.texts("layer_types"))) {
    return layer_is(c, index, "sliding_attention", false);
  }
  const std::vector<std::string> further = c.texts("mtp_layer_types");
  return !further.empty() && further.front() == "sliding_attention";
}

bool has_experts(const Decoder& d, int index) {
  constexpr std::string_view kListed = "moe_layers_enum";
  const Config& c = d.config;
  if (index < std::ssize(c.texts("mlp_layer_types"))) return layer_is_sparse(c, index, false);
  if (!c.has(kListed))
    return index < d.layers && layer_is_sparse(c, index, index >= count(c, "first_k_dense_replace", 3));
  if (!c.json()[kListed].is_string()) return lists_layer(c, kListed, index);
  const std::string list = fmt::format(R"({{"{}": [{}]}})", kListed, c.text(kListed));
  const Json parsed = parse_json(list, fmt::format("{}: {}", c.origin(), kListed));
  return lists_layer({std::make_shared<Json>(parsed), c.origin()}, kListed, index);
}

Json rope_parameters(const Config& c, int index, const std::string& kind) {
  const Config all = c.child("rope_parameters");
  if (all.has(kind)) return all.child(kind).json();
  const bool is_scaled =
      c.has("yarn_only_types") ? std::ranges::count(c.texts("yarn_only_types"), kind) > 0 : kind == "full_attention";
  Json parameters = is_scaled ? all.json() : Json::object();
  parameters["rope_theta"] = of_layer(all, "rope_theta", index, 10000);
  parameters["partial_rotary_factor"] = of_layer(c, "partial_rotary_factors", index, 1);
  return parameters;
}

// Layers with the same RoPE share their rotations.
Decoder::Block gated_heads_block(const Decoder& d) {
  return [&d, rotations = std::map<std::string, Value>()](const Scope& layer, int index, Value x) mutable {
    const Config& c = d.config;
    if (of_layer(c, "use_rope_layers", index, 1) == 0) require_setting(c, "use_rope_layers", "[]");
    const bool slides = is_sliding(d, index);
    AttentionOptions options = d.heads();
    options.kv_heads = c.size("num_attention_groups", options.kv_heads);
    if (slides) {
      const Config other = c.child("attention_other_setting");
      options.heads = c.size("num_sliding_attention_heads", other.size("num_attention_heads", options.heads));
      options.kv_heads = other.size("num_attention_groups", options.kv_heads);
    }
    options.scale = 1 / std::sqrt(c.size("query_pre_attn_scalar", options.head_size));
    options.qk_norm = QkNorm::by_head;
    options.retention = d.window_if(slides);
    const Json parameters = rope_parameters(c, index, slides ? "sliding_attention" : "full_attention");
    const auto [shared, is_new] = rotations.try_emplace(dump_json(parameters));
    if (is_new) shared->second = rope_with(d.builder, c, parameters, options.head_size);
    options.rotations = shared->second;

    const Scope mixer = layer["self_attn"];
    const Heads heads = project_heads(mixer, x, options);
    const Value gate = linear(mixer["g_proj"], x, options.heads);
    return linear(mixer["o_proj"], gated(Activation::sigmoid, gate, attend(mixer, heads, options)), d.hidden,
                  {.bias = options.output_bias});
  };
}

Decoder::Block limited_block(const Decoder& d) {
  return [&d](const Scope& layer, int index, Value x) {
    const Config& c = d.config;
    const GateLimit shared_limit = limit_of_layer(c, "swiglu_limits_shared", index);
    if (!has_experts(d, index)) return limited_mlp(layer["mlp"], x, c.size("intermediate_size"), shared_limit);
    const ExpertsOptions style{.count = c.size(spelling(c, {"moe_num_experts", "num_experts", "n_routed_experts"})),
                               .inner = c.size("moe_intermediate_size"),
                               .limit = limit_of_layer(c, "swiglu_limits", index)};
    Value sum = mixture(layer["moe"], x, c.size(spelling(c, {"moe_top_k", "num_experts_per_tok"})),
                        {.scoring = Scoring::sigmoid,
                         .bias = layer["moe"].vector("router_bias", style.count),
                         .normalise = c.flag("norm_expert_weight", true),
                         .scale = real(c, "moe_router_scaling_factor", 1)},
                        style);
    const int shared = c.size(spelling(c, {"share_expert_dims", "share_expert_dim"}));
    return sum += limited_mlp(layer["share_expert"], x, shared, shared_limit);
  };
}

}  // namespace

Value step3p5(Builder& b, const Config& c) {
  for (const char* key : {"use_qk_norm", "use_head_wise_attn_gate", "use_moe_router_bias", "zero_centered"}) {
    require_setting(c, key, "true");
  }
  for (const char* key : {"moe_router_activation", "scoring_func"}) require_setting(c, key, R"("sigmoid")");
  require_setting(c, "att_impl_type", R"("GQA")");
  require_setting(c, "hidden_act", R"("silu")");
  require_setting(c, "sink", "false");
  Decoder d(b, c);
  d.style.offset = 1;
  return d.run(gated_heads_block(d), limited_block(d));
}

Value step3p5_further(const Decoder& d, const Scope& layer, Value x) {
  return d.run_layer(layer, d.layers, x, gated_heads_block(d), limited_block(d));
}

}  // namespace quire
