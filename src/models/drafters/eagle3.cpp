// EAGLE-3: a Llama layer over the next token's embedding and a mix of a few of the target's layers.

#include <array>

#include "models/drafters/standalone.h"

namespace quire {
namespace {

constexpr const char* kLayersKey = "eagle_aux_hidden_state_layer_ids";

// Each is the number of layers that a stream has been through.
std::vector<int64_t> streams_read(const Config& c, int target_layers) {
  if (std::vector<int64_t> layers = c.integers(kLayersKey); !layers.empty()) return layers;
  std::vector<int64_t> layers = c.child("eagle_config").integers(kLayersKey);
  if (layers.empty()) return {2, target_layers / 2, target_layers - 3};
  // Here most checkpoints name the layer that a stream leaves. As SGLang does, tell them by their first.
  if (layers.front() == 1) {
    for (int64_t& layer : layers) layer += layer < INT64_MAX ? 1 : 0;
  }
  return layers;
}

Value mix_streams(const Decoder& d, std::vector<Value> streams) {
  const auto normed_each = [&](std::vector<Value> parts) {
    for (int index = 0; Value & part : parts) part = d.normed(d.model["fc_norm"][index++], part);
    return join(parts);
  };
  const bool norms_each = d.config.flag("fc_norm", false);
  if (norms_each) require_setting(d.config, "norm_before_fc", "false");
  Value all = norms_each ? normed_each(std::move(streams)) : join(streams);
  if (d.config.flag("norm_before_fc", false)) all = d.normed(d.model["input_norm"], all);
  return linear(d.model["fc"], all, d.hidden);
}

}  // namespace

RecordedDrafter append_eagle3(Program& target, Checkpoint& checkpoint, const Numerics& numerics) {
  const Config& c = checkpoint.config();
  require_method(c, "eagle3");
  require_setting(c.child("eagle_config"), "use_aux_hidden_state", "true");
  require_setting(c, "kv_lora_rank", "null");
  Extension extension(target, checkpoint, numerics, c);
  Decoder d = drafters_decoder(extension);
  d.mlp_bias = c.flag("mlp_bias", false);
  d.logit_scale = c.number("logit_scale", 1);

  Value x = extension.start_chain(mix_streams(d, extension.streams(streams_read(c, extension.target_layers()))));
  const Scope first = d.model["midlayer.hidden_norm"].has("weight") ? d.model["midlayer"] : d.model["layers"][0];
  AttentionOptions options = d.rotating_heads();
  if (first["self_attn.q_norm"].has("weight")) options.qk_norm = QkNorm::by_head;
  const auto mix = [&](const Scope& layer, int index, Value in) {
    options.retention = d.window_if(layer_is(c, index, "sliding_attention", false));
    const Scope scope = layer["self_attn"];
    return linear(scope["o_proj"], attend(scope, project_heads(scope, in, options), options), d.hidden,
                  {.bias = options.output_bias});
  };

  const std::array both{d.normed(first["input_layernorm"], d.start()), d.normed(first["hidden_norm"], x)};
  if (c.flag("norm_before_residual", c.has("speculators_model_type"))) x = both[1];
  x += mix(first, 0, join(both));
  x += d.mlp(first["mlp"], d.normed(first["post_attention_layernorm"], x));
  for (int index = 1; index < d.layers; ++index)
    x = d.run_layer(d.model["layers"][index], index, x, mix, d.mlp_block());

  const Value normed = d.normed(d.model["norm"], x);
  extension.finish_chain(drafters_logits(extension, d, normed), c.flag("norm_output", false) ? normed : x);
  check_all_used(checkpoint, "eagle3");
  return {.usual_drafts = proposed_drafts(c, 3)};
}

}  // namespace quire
