// Nemotron 3's module for predicting further tokens: a layer of attention and one of experts.

#include <array>

#include "base/error.h"
#include "models/drafters/extension.h"
#include "models/families/recurrent/nemotron.h"

namespace quire {

RecordedDrafter append_nemotron_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics,
                                    const Config& stored) {
  const Config config = nemotron_config(stored);
  if (count(config, "num_nextn_predict_layers") > 1) require_setting(config, "num_nextn_predict_layers", "1");
  if (const std::string pattern = nemotron_pattern(config, "mtp_"); pattern != "*E") {
    fail(ErrorKind::unsupported, "{}: the MTP module has the layers {:.80}, but Quire has only *E", config.origin(),
         pattern);
  }
  Extension extension(target, checkpoint, numerics, config);
  Builder& b = extension.builder();
  const Decoder d(b, config, b["model"], extension.embedding());

  // GGUF files fold both layers into one, after the model's last.
  const Scope folded = d.model["layers"][d.layers];
  const bool is_folded = folded["hnorm"].has("weight");
  const Scope first = is_folded ? folded : b["mtp.layers"][0];
  const Scope second = is_folded ? folded : b["mtp.layers"][1];
  const bool has_dummy_weights = !d.model["norm_f"].has("weight");
  if (!first["hnorm"].has("weight") && !has_dummy_weights) {
    fail("{}: the method is mtp, but the checkpoint has no MTP weights: neither mtp.* nor model.layers.{}.*",
         config.origin(), d.layers);
  }

  const Value hidden = extension.start_chain(extension.last_hidden());
  const std::array both{d.normed(first["enorm"], d.start()), d.normed(first["hnorm"], hidden)};
  Value x = linear(first["eh_proj"], join(both), d.hidden);
  x = nemotron_layer(d, '*', first["norm"], first["mixer"], x);
  x = nemotron_layer(d, 'E', second[is_folded ? "post_attention_layernorm" : "norm"], second["mixer"], x);
  x = d.normed(second[is_folded ? "shared_head.norm" : "final_layernorm"], x);
  extension.finish_chain(extension.target_logits(x), x);
  return {.usual_drafts = 1};
}

}  // namespace quire
