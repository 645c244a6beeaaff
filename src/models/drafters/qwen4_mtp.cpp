// Qwen4's module for predicting further tokens, which reads and leaves all of the residual streams.

#include <array>

#include "base/error.h"
#include "models/blocks/streams.h"
#include "models/drafters/extension.h"
#include "models/families/qwen.h"

namespace quire {

RecordedDrafter append_qwen4_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics,
                                 const Config& config) {
  if (count(config, "mtp_num_hidden_layers") > 1) require_setting(config, "mtp_num_hidden_layers", "1");
  require_setting(config, "mtp_use_dedicated_embeddings", "false");
  require_setting(config.child("mtp"), "mtp_use_hidden_state_from_layer", "null");
  Extension extension(target, checkpoint, numerics, config);
  Builder& b = extension.builder();
  Decoder d(b, config, b["model"], extension.embedding());
  d.style.offset = 1;
  const Scope module = d.model["mtp"]["fc_hidden"].has("weight") ? d.model["mtp"] : b["mtp"];
  if (!module["fc_hidden"].has("weight") && d.model["embed_tokens"].has("weight")) {
    fail("{}: the method is mtp, but the checkpoint has no MTP weights: no mtp.*", config.origin());
  }

  const std::array last{int64_t{extension.target_layers()}};
  const Value given = extension.start_chain(extension.streams(last).front());
  const int streams = stream_count(config, "hc_count");
  if (given.width() != int64_t{streams} * d.hidden) {
    fail("{}: the drafter reads {} residual streams, which the target does not have", config.origin(), streams);
  }
  const Value embedded = linear(module["fc_embedding"], d.normed(module["pre_fc_norm_embedding"], d.start()), d.hidden);
  const Value normed = d.normed(module["pre_fc_norm_hidden"], given);
  const TensorPtr projection = module["fc_hidden"].matrix(d.hidden, d.hidden, MatrixRole::projection);
  std::vector<Value> projected;
  for (int first = 0; first < given.width(); first += d.hidden) {
    projected.push_back(b.record(Linear{.weights = {projection}, .in = normed.columns(first, d.hidden).id}, d.hidden));
  }
  Value x = join(projected);
  x += spread(embedded, streams);
  x = qwen4::further_layer(d, module["layers"][0], x);
  extension.finish_chain(extension.target_logits(qwen4::merged(d, module, x)), x);
  return {.usual_drafts = 1};
}

}  // namespace quire
