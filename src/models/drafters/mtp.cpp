// A model's own module for predicting further tokens: one more of its layers, over its embedding and last hidden state.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "models/blocks/decoder.h"
#include "models/drafters/extension.h"
#include "models/families/families.h"
#include "models/family.h"

namespace quire {
namespace {

struct Predictor {
  Value (*family)(Builder&, const Config&);
  Value (*layer)(const Decoder&, const Scope&, Value);
  float norm_offset = 0;
  bool reads_before_norm = false;  // It takes its target's hidden state, and its own, from before their last norms.
  bool own_before_norm = false;    // It takes only its own from there.
  bool hidden_first = false;       // The projection takes the hidden state before the embedding.
  bool repeats_first = false;      // Of several modules, the first can make every draft.
  Config (*settings)(const Config&) = nullptr;
};

constexpr Predictor kPredictors[] = {
    {deepseek_v3, deepseek_v3_further},
    {deepseek_v32, deepseek_v32_further},
    {glm4_moe, glm4_moe_further},
    {glm5_next, glm5_next_further},
    {qwen3_5, qwen3_5_further, 1},
    {qwen3_5_moe, qwen3_5_moe_further, 1},
    {qwen3_next, qwen3_5_moe_further, 1},
    {hy_v3, hy_v3_further},
    {ling3, ling3_further},
    {.family = mimo, .layer = mimo_further, .reads_before_norm = true, .hidden_first = true},
    {.family = mimo_v2, .layer = mimo_v2_further, .reads_before_norm = true, .repeats_first = true},
    {.family = minimax_m3,
     .layer = minimax_m3_further,
     .norm_offset = 1,
     .own_before_norm = true,
     .repeats_first = true,
     .settings = minimax_m3_settings},
    {.family = step3p5, .layer = step3p5_further, .norm_offset = 1, .reads_before_norm = true, .repeats_first = true},
};

struct Parts {
  Scope embedding_norm;
  Scope hidden_norm;
  Scope projection;
  Scope layer;
  Scope norm;
};

// Qwen's and MiMo's safetensors have a module apart. The others, and every GGUF file, put it after the last layer.
Parts find_parts(const Decoder& d) {
  for (const Scope& mtp : {d.builder["mtp"], d.model["mtp"]}) {
    if (!mtp["pre_fc_norm_hidden"].has("weight")) continue;
    return {mtp["pre_fc_norm_embedding"], mtp["pre_fc_norm_hidden"], mtp["fc"], mtp["layers"][0], mtp["norm"]};
  }
  if (const Scope own = d.model["mtp_layers"][0]; own["hidden_layernorm"].has("weight")) {
    return {own["token_layernorm"], own["hidden_layernorm"], own["input_proj"], own, own["final_layernorm"]};
  }
  const Scope apart = d.model["mtp.layers"][0];
  const Scope layer = apart["hnorm"].has("weight") ? apart : d.model["layers"][d.layers];
  const bool has_dummy_weights = !d.model["norm"].has("weight");
  if (!layer["hnorm"].has("weight") && !has_dummy_weights) {
    fail("{}: the method is mtp, but the checkpoint has no MTP weights: neither mtp.* nor model.layers.{}.*",
         d.config.origin(), d.layers);
  }
  const char* last_norm = "shared_head.norm";
  for (const char* other : {"final_layernorm", "transformer.shared_head.norm"}) {
    if (layer[other].has("weight")) last_norm = other;
  }
  return {layer["enorm"], layer["hnorm"], layer["eh_proj"], layer, layer[last_norm]};
}

}  // namespace

RecordedDrafter append_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics) {
  const Family& family = family_of(checkpoint);
  const Config config = with_defaults(checkpoint.config(), family);
  if (family.record == deepseek_v4) return append_deepseek_v4_mtp(target, checkpoint, numerics, config);
  if (family.record == qwen4_exp) return append_qwen4_mtp(target, checkpoint, numerics, config);
  if (family.record == nemotron_h) return append_nemotron_mtp(target, checkpoint, numerics, config);
  const Predictor* predictor = std::ranges::find(kPredictors, family.record, &Predictor::family);
  if (predictor == std::end(kPredictors)) {
    fail(ErrorKind::unsupported,
         "the method is mtp, which {} lacks; Quire has it for Qwen3-Next and later, DeepSeek V3 and later, "
         "GLM's mixtures, Nemotron 3, MiMo, MiniMax-M3, Step, Hy3 and Ling 3",
         family.architecture);
  }
  for (const char* key : {"num_nextn_predict_layers", "mtp_num_hidden_layers"}) {
    if (count(config, key) > 1 && !predictor->repeats_first) require_setting(config, key, "1");
  }
  require_setting(config, "mtp_use_dedicated_embeddings", "false");

  Extension extension(target, checkpoint, numerics, config);
  Builder& b = extension.builder();
  const Config settings = predictor->settings ? predictor->settings(config) : config;
  Decoder d(b, settings, b["model"], extension.embedding());
  d.style.offset = predictor->norm_offset;
  d.style.epsilon = real(config, "layernorm_epsilon", d.style.epsilon);  // MiMo-V2's name for it.
  const Parts parts = find_parts(d);

  const std::array<int64_t, 1> last{extension.target_layers()};
  const Value hidden =
      extension.start_chain(predictor->reads_before_norm ? extension.streams(last).front() : extension.last_hidden());
  std::array both{d.normed(parts.embedding_norm, d.start()), d.normed(parts.hidden_norm, hidden)};
  if (predictor->hidden_first) std::ranges::reverse(both);
  const Value stream = predictor->layer(d, parts.layer, linear(parts.projection, join(both), d.hidden));
  const Value x = d.normed(parts.norm, stream);
  const Scope own_head = parts.layer["transformer.shared_head.output"];  // Only Step's differs from its target's.
  extension.finish_chain(
      own_head.has("weight") ? output_head(own_head, x, d.embedding, false) : extension.target_logits(x),
      predictor->reads_before_norm || predictor->own_before_norm ? stream : x);
  return {.usual_drafts = 1};
}

}  // namespace quire
