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
};

constexpr Predictor kPredictors[] = {
    {deepseek_v3, deepseek_v3_further},    {glm4_moe, glm4_moe_further},         {qwen3_5, qwen3_5_further, 1},
    {qwen3_5_moe, qwen3_5_moe_further, 1}, {qwen3_next, qwen3_5_moe_further, 1},
};

struct Parts {
  Scope embedding_norm;
  Scope hidden_norm;
  Scope projection;
  Scope layer;
  Scope norm;
};

// Qwen's safetensors have a module apart. The others, and every GGUF file, put it after the last layer.
Parts find_parts(const Decoder& d) {
  for (const Scope& mtp : {d.builder["mtp"], d.model["mtp"]}) {
    if (!mtp["pre_fc_norm_hidden"].has("weight")) continue;
    return {mtp["pre_fc_norm_embedding"], mtp["pre_fc_norm_hidden"], mtp["fc"], mtp["layers"][0], mtp["norm"]};
  }
  const Scope layer = d.model["layers"][d.layers];
  const bool has_dummy_weights = !d.model["norm"].has("weight");
  if (!layer["hnorm"].has("weight") && !has_dummy_weights) {
    fail("{}: the method is mtp, but the checkpoint has no MTP weights: neither mtp.* nor model.layers.{}.*",
         d.config.origin(), d.layers);
  }
  return {layer["enorm"], layer["hnorm"], layer["eh_proj"], layer, layer["shared_head.norm"]};
}

}  // namespace

RecordedDrafter append_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics) {
  const Family& family = family_of(checkpoint.config());
  const Config config = with_defaults(checkpoint.config(), family);
  const Predictor* predictor = std::ranges::find(kPredictors, family.record, &Predictor::family);
  if (predictor == std::end(kPredictors)) {
    fail(ErrorKind::unsupported,
         "the method is mtp, which {} lacks; Quire has it for Qwen3-Next, Qwen3.5, DeepSeek V3 and GLM's mixtures",
         family.architecture);
  }
  for (const char* key : {"num_nextn_predict_layers", "mtp_num_hidden_layers"}) {
    if (count(config, key) > 1) require_setting(config, key, "1");
  }
  require_setting(config, "mtp_use_dedicated_embeddings", "false");

  Extension extension(target, checkpoint, numerics, config);
  Builder& b = extension.builder();
  Decoder d(b, config, b["model"], extension.embedding());
  d.style.offset = predictor->norm_offset;
  const Parts parts = find_parts(d);

  const Value hidden = extension.start_chain(extension.last_hidden());
  const std::array both{d.normed(parts.embedding_norm, d.start()), d.normed(parts.hidden_norm, hidden)};
  const Value x =
      d.normed(parts.norm, predictor->layer(d, parts.layer, linear(parts.projection, join(both), d.hidden)));
  extension.finish_chain(extension.target_logits(x), x);
  return {.usual_drafts = 1};
}

}  // namespace quire
