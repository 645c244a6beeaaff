// DeepSeek-V4's module for predicting further tokens, which reads and leaves all of the residual streams.

#include <array>

#include "base/error.h"
#include "models/blocks/streams.h"
#include "models/drafters/extension.h"
#include "models/families/families.h"
#include "program/parallel/shard_tensors.h"

namespace quire {
namespace {

// The embedding's projection and the streams'. GGUF has them side by side.
std::array<TensorPtr, 2> input_projections(const Scope& module, int hidden) {
  const auto matrix = [&](const char* name, int columns) {
    return module[name].matrix(hidden, columns, MatrixRole::projection);
  };
  if (!module["eh_proj"].has("weight")) return {matrix("e_proj", hidden), matrix("h_proj", hidden)};
  const TensorPtr both = matrix("eh_proj", 2 * hidden);
  if (!splits_by_columns(*both, 2)) {
    fail(ErrorKind::unsupported, "{} is in {}, whose blocks do not divide its halves", both->name(),
         both->encoding().name);
  }
  return {column_part(both, 0, 2), column_part(both, 1, 2)};
}

}  // namespace

RecordedDrafter append_deepseek_v4_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics,
                                       const Config& config) {
  if (count(config, "num_nextn_predict_layers") > 1) require_setting(config, "num_nextn_predict_layers", "1");
  Extension extension(target, checkpoint, numerics, config);
  Builder& b = extension.builder();
  const Decoder d(b, config, b["model"], extension.embedding());
  // A GGUF file holds the module alone, as a layer after the last, with its merging of the streams as the model's.
  const bool is_gguf = d.model["layers"][d.layers]["hnorm"].has("weight");
  const Scope module = is_gguf ? d.model["layers"][d.layers] : d.model["mtp"][0];
  if (!module["hnorm"].has("weight") && d.model["norm"].has("weight")) {
    fail(
        "{}: the method is mtp, but the checkpoint has no MTP weights; for GGUF, give the converter's mtp-*.gguf as "
        "the drafter's model",
        config.origin());
  }

  const std::array last{int64_t{extension.target_layers()}};
  const Value given = extension.start_chain(extension.streams(last).front());
  const int streams = config.size("hc_mult");
  if (given.width() != int64_t{streams} * d.hidden) {
    fail("{}: the drafter reads {} residual streams, which the target does not have", config.origin(), streams);
  }
  const auto [of_embedding, of_streams] = input_projections(module, d.hidden);
  const HyperConnections connections(d);
  const Value embedded = d.normed(module["enorm"], d.start());
  Value x = connections.spread(b.record(Linear{.weights = {of_embedding}, .in = embedded.id}, d.hidden));
  const Value normed = norm(module["hnorm"], given, d.style, streams);
  x += b.record(HeadLinear{.weights = std::vector(static_cast<size_t>(streams), of_streams), .in = normed.id},
                given.width());
  x = deepseek_v4_further(d, module, x);
  const Value merged =
      connections.merge(x, is_gguf ? d.model : module, "hc_head", module[is_gguf ? "shared_head.norm" : "norm"]);
  extension.finish_chain(extension.target_logits(merged), x);
  return {.usual_drafts = 1};
}

}  // namespace quire
