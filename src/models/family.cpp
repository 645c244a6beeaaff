#include "models/family.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "models/families/families.h"

namespace quire {
namespace {

const Family& family_of(const Config& config) {
  const std::vector<std::string> architectures = config.texts("architectures");
  if (architectures.empty()) fail("{}: `architectures` is missing, so the model's family is unknown", config.origin());
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    if (std::ranges::find(architectures, family.architecture) != architectures.end()) return family;
    known.push_back(family.architecture);
  }
  fail(ErrorKind::unsupported, "{}: the architecture {} is not supported; Quire has {}", config.origin(),
       fmt::join(architectures, ", "), fmt::join(known, ", "));
}

void check_all_used(const Checkpoint& checkpoint, const Family& family) {
  std::vector<std::string> unused = checkpoint.unused_tensors();
  std::erase_if(unused, [&](const std::string& name) {
    return std::ranges::any_of(family.ignored_tensors, [&](std::string_view ending) { return name.ends_with(ending); });
  });
  if (unused.empty()) return;
  fail("the checkpoint holds {} tensor(s) that {} does not use with this config, such as {}", unused.size(),
       family.architecture, unused.front());
}

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> table = {
      {.architecture = "LlamaForCausalLM", .record = llama, .ignored_tensors = {"rotary_emb.inv_freq"}},
      {.architecture = "Qwen2ForCausalLM", .record = qwen2},
      {.architecture = "Qwen3ForCausalLM", .record = qwen3},
      {.architecture = "GPT2LMHeadModel",
       .record = gpt2,
       .context_key = "n_positions",
       .ignored_tensors = {".attn.bias", ".attn.masked_bias"}},
  };
  return table;
}

RecordedModel record_model(Checkpoint& checkpoint, const Numerics& numerics) {
  const Config& config = checkpoint.config();
  const Family& family = family_of(config);
  Builder builder(checkpoint, numerics);
  const Value logits = family.record(builder, config);
  check_all_used(checkpoint, family);
  return {family.architecture, builder.finish(logits), config.size(family.context_key)};
}

}  // namespace quire
