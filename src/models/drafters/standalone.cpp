#include "models/drafters/standalone.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

// Far below any logit, and finite, as the sampler requires.
constexpr float kNever = -1e5F;

// For each of the target's tokens, its place among the drafter's, or their number if it has none.
std::vector<int32_t> places_in_draft_vocabulary(const Decoder& d, int drafted) {
  const int vocabulary = d.config.size("vocab_size");
  const std::vector<float> stored = d.builder[""].vector("d2t", drafted);
  const bool holds_ids = d.config.flag("d2t_holds_ids", false);
  std::vector<int32_t> places(static_cast<size_t>(vocabulary), drafted);
  for (int32_t place = 0; place < drafted; ++place) {
    const double id = std::round(double{stored[static_cast<size_t>(place)]}) + (holds_ids ? 0 : place);
    const bool is_token = id >= 0 && id < vocabulary;
    if (!is_token || places[static_cast<size_t>(id)] != drafted) {
      fail("{}: d2t gives the drafter's token {} the id {}, which is {}", d.config.origin(), place, id,
           is_token ? "already taken" : fmt::format("outside the vocabulary of {}", vocabulary));
    }
    places[static_cast<size_t>(id)] = place;
  }
  return places;
}

}  // namespace

void require_method(const Config& config, std::string_view method) {
  std::vector<std::string> names = config.texts("architectures");
  if (config.has("speculators_model_type")) names = {config.text("speculators_model_type")};
  // The first EAGLE-3 checkpoints call themselves Llamas.
  const bool is_first_eagle =
      method == "eagle3" && config.has("draft_vocab_size") && names == std::vector<std::string>{"LlamaForCausalLM"};
  const auto names_method = [&](const std::string& name) { return lower_case(name).find(method) != std::string::npos; };
  if (is_first_eagle || std::ranges::any_of(names, names_method)) return;
  fail("{}: the method is {}, but this is no such drafter: it is '{}'", config.origin(), method,
       fmt::join(names, ", "));
}

Decoder drafters_decoder(Extension& extension) {
  Builder& b = extension.builder();
  const Config& c = b.checkpoint().config();
  const Scope root = b[b["model.fc"].has("weight") ? "model" : ""];
  const Scope own = root["embed_tokens"];
  return {b, c, root,
          own.has("weight") ? own.matrix(c.size("vocab_size"), c.size("hidden_size"), MatrixRole::table)
                            : extension.embedding()};
}

Value drafters_logits(Extension& extension, const Decoder& d, Value x) {
  Builder& b = d.builder;
  const int vocabulary = d.config.size("vocab_size");
  const int drafted = d.config.size("draft_vocab_size", vocabulary);
  const bool is_mapped = drafted != vocabulary || b[""].has("d2t");
  const Value unscaled = drafted == vocabulary && !b["lm_head"].has("weight") ? extension.target_logits(x)
                                                                              : score(b["lm_head"], x, drafted);
  const Value logits = scaled(unscaled, d.logit_scale, d.logit_cap);
  if (!is_mapped) return logits;
  // A norm with a weight of zero is a constant.
  const Value never =
      b.record(Norm{.epsilon = 1, .weight = {0}, .bias = {kNever}, .in = logits.columns(0, 1).id}, 1, DType::f32);
  return b.record(Shuffle{places_in_draft_vocabulary(d, drafted), logits.id, never.id}, vocabulary, DType::f32);
}

int proposed_drafts(const Config& config, int otherwise) {
  const Config speculators = config.child("speculators_config");
  const Json* methods = find_member(speculators.json(), "proposal_methods");
  if (methods == nullptr || !methods->is_array() || methods->empty() || !methods->front().is_object()) return otherwise;
  return Config(std::make_shared<Json>(methods->front()), speculators.origin()).size("speculative_tokens", otherwise);
}

void check_all_used(const Checkpoint& checkpoint, std::string_view method) {
  std::vector<std::string> unused = checkpoint.unused_tensors();
  // These serve only in training.
  std::erase_if(unused, [](const std::string& name) {
    return name == "t2d" || name.starts_with("verifier_") || name.ends_with("rotary_emb.inv_freq");
  });
  if (unused.empty()) return;
  fail(ErrorKind::unsupported, "the drafter holds {} tensor(s) that {} does not use with this config, such as {}",
       unused.size(), method, unused.front());
}

}  // namespace quire
