// Nemotron-H and Nemotron 3. Each layer has one mixer, and attention has no positions.

#include "models/families/recurrent/nemotron.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/mamba.h"
#include "models/families/families.h"

namespace quire {
namespace {

using LayerKind = std::pair<std::string_view, char>;
constexpr LayerKind kLayerKinds[] = {
    {"mamba", 'M'}, {"linear_attention", 'M'}, {"attention", '*'}, {"full_attention", '*'}, {"mlp", '-'}, {"moe", 'E'}};

constexpr KeySpelling kNemotronSpellings[] = {
    {"mamba_n_groups", "n_groups"},        {"mamba_d_conv", "conv_kernel"},    {"mamba_conv_bias", "use_conv_bias"},
    {"mamba_dt_limit", "time_step_limit"}, {"attention_head_dim", "head_dim"}, {"layer_norm_epsilon", "rms_norm_eps"},
};

Value nemotron_mamba(const Decoder& d, const Scope& scope, Value x) {
  const Config& c = d.config;
  require_setting(c, "mamba_hidden_act", R"("silu")");
  return mamba2(scope, x, c,
                {.heads = c.size("mamba_num_heads"),
                 .head_size = c.size("mamba_head_dim"),
                 .groups = c.size("n_groups"),
                 .state_size = c.size("ssm_state_size"),
                 .taps = c.size("conv_kernel"),
                 .convolution_bias = c.flag("use_conv_bias", false),
                 .bias = c.flag("use_bias", false),
                 .norm_groups = c.size("n_groups"),
                 .epsilon = d.style.epsilon});
}

Activation nemotron_activation(const Config& c) { return activation_named(c, "mlp_hidden_act", "relu2"); }

Value nemotron_mlp(const Config& c, const Scope& scope, Value x) {
  const bool bias = c.flag("mlp_bias", false);
  const Value inner = linear(scope["up_proj"], x, c.size("intermediate_size"), {bias, nemotron_activation(c)});
  return linear(scope["down_proj"], inner, x.width(), {bias});
}

// The routed experts may work in a narrower, latent space. The router and the shared expert never do.
Value nemotron_mixture(const Config& c, const Scope& scope, Value x) {
  require_setting(c, "mlp_bias", "false");
  require_setting(c, "n_shared_experts", "1");
  const ExpertsOptions options{.count = c.size("n_routed_experts"),
                               .inner = c.size("moe_intermediate_size"),
                               .activation = nemotron_activation(c),
                               .gates = false};
  const Value routes = route(score(scope["gate"], x, options.count), c.size("num_experts_per_tok"),
                             {.scoring = Scoring::sigmoid,
                              .bias = scope["gate"].vector("e_score_correction_bias", options.count),
                              .groups = c.size("n_group", 1),
                              .kept_groups = c.size("topk_group", 1),
                              .group_leaders = 2,
                              .normalise = c.flag("norm_topk_prob", false),
                              .scale = real(c, "routed_scaling_factor")});
  const bool is_latent = c.has("moe_latent_size");
  const Value in = is_latent ? linear(scope["fc1_latent_proj"], x, c.size("moe_latent_size")) : x;
  const Scope shared = scope["shared_experts"];
  const Value inner =
      linear(shared["up_proj"], x, c.size("moe_shared_expert_intermediate_size"), {.activation = options.activation});
  // It comes first, so that one kernel can add up the routed experts, this and the residual.
  const Value of_shared = linear(shared["down_proj"], inner, x.width());
  Value sum = experts(scope["experts"], in, routes, options);
  if (is_latent) sum = linear(scope["fc2_latent_proj"], sum, x.width());
  return sum += of_shared;
}

}  // namespace

Config nemotron_config(const Config& config) {
  auto settings = std::make_shared<Json>(respelled(config, kNemotronSpellings).json());
  (*settings)["num_hidden_layers"] = nemotron_pattern(config).size();
  return {std::move(settings), config.origin()};
}

std::string nemotron_pattern(const Config& config, const std::string& prefix) {
  const std::string list = prefix + "layers_block_type";
  const std::string letters = prefix + "hybrid_override_pattern";
  std::string pattern = config.has(list) ? "" : config.text(letters, prefix.empty() ? "ME*-" : "*E");
  for (const std::string& name : config.texts(list)) {
    const LayerKind* kind = std::ranges::find(kLayerKinds, name, &LayerKind::first);
    pattern += kind == std::end(kLayerKinds) ? '?' : kind->second;
  }
  if (pattern.empty() || pattern.find_first_not_of("M*-E") != std::string::npos) {
    fail(ErrorKind::unsupported, "{}: {} must give each layer as mamba (M), attention (*), mlp (-) or moe (E)",
         config.origin(), config.has(list) ? list : letters);
  }
  return pattern;
}

Value nemotron_layer(const Decoder& d, char kind, const Scope& norm, const Scope& mixer, Value x) {
  const Value in = d.normed(norm, x);
  if (kind == 'M') return x += nemotron_mamba(d, mixer, in);
  if (kind == '*') return x += attention(mixer, in, d.heads());
  return x += kind == 'E' ? nemotron_mixture(d.config, mixer, in) : nemotron_mlp(d.config, mixer, in);
}

Value nemotron_h(Builder& b, const Config& c) {
  require_setting(c, "sliding_window", "null");
  const Config config = nemotron_config(c);
  const Decoder d(b, config);
  Value x = d.start();
  for (int index = 0; const char kind : nemotron_pattern(c)) {
    const Scope layer = d.enter(index++, x);
    x = nemotron_layer(d, kind, layer["norm"], layer["mixer"], x);
  }
  return d.finish(x, "norm_f");
}

}  // namespace quire
