#include "models/pooling.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "models/blocks/classifier.h"
#include "models/family.h"

namespace quire {
namespace {

Pooling pooling_named(std::string_view name, const Config& origin) {
  if (name == "cls" || name == "cls_token") return Pooling::first;
  if (name == "mean" || name == "mean_tokens") return Pooling::mean;
  if (name == "lasttoken") return Pooling::last;
  fail(ErrorKind::unsupported, "{}: the pooling is '{}', but Quire has cls, mean and lasttoken", origin.origin(), name);
}

// Older files have a flag for each mode.
Pooling read_pooling(const Config& config) {
  constexpr std::string_view kFlag = "pooling_mode_";
  std::string modes = config.text("pooling_mode", "");
  for (const auto& [key, value] : config.json().items()) {
    if (key.starts_with(kFlag) && config.flag(key, false))
      modes += (modes.empty() ? "" : " and ") + key.substr(kFlag.size());
  }
  return pooling_named(modes, config);
}

// Newer releases of sentence-transformers leave it to the tokenizer, which writes 1e30 for no limit.
std::optional<int> longest_input(const Config& own, const Config& tokenizer) {
  if (own.has("max_seq_length")) return own.size("max_seq_length");
  if (tokenizer.number("model_max_length", INT32_MAX) >= INT32_MAX) return std::nullopt;
  return tokenizer.size("model_max_length");
}

}  // namespace

SentenceSettings sentence_settings(const Checkpoint& checkpoint, Task task) {
  const Config& config = checkpoint.config();
  if (task == Task::classify && classifies_the_mean(config)) return {.pooling = Pooling::mean};
  if (task != Task::embed) return {};
  if (config.has("pooling_mode")) return {.pooling = pooling_named(config.text("pooling_mode"), config)};
  const std::filesystem::path list = checkpoint.folder() / "modules.json";
  if (checkpoint.folder().empty() || !std::filesystem::exists(list)) return {};

  const Config own = read_optional_config(checkpoint.folder() / "sentence_bert_config.json");
  SentenceSettings settings{.normalise = false, .lower_case = own.flag("do_lower_case", false)};
  settings.max_length = longest_input(own, read_optional_config(checkpoint.folder() / "tokenizer_config.json"));
  for (const Json& entry : read_json_file(list)) {
    const Config module(std::make_shared<Json>(entry), list.string());
    const std::string type = module.text("type");
    const std::filesystem::path folder =
        checkpoint.folder() / std::filesystem::path(module.text("path", "")).filename();
    if (type.ends_with(".Pooling")) {
      const Config pooling = read_config(folder / "config.json");
      settings.pooling = read_pooling(pooling);
      settings.pools_prompt = pooling.flag("include_prompt", true);
    } else if (type.ends_with(".Dense")) {
      if (!settings.pooling || settings.normalise) {
        fail(ErrorKind::unsupported, "{}: Quire takes Dense only after Pooling and before Normalize", list.string());
      }
      settings.dense_modules.push_back(folder);
    } else if (type.ends_with(".Normalize")) {
      settings.normalise = true;
    } else if (!type.ends_with(".Transformer")) {
      fail(ErrorKind::unsupported, "{}: Quire lacks the module {}", list.string(), type);
    }
  }
  return settings;
}

Task task_of(const Checkpoint& checkpoint) {
  const Family& family = family_of(checkpoint);
  const std::vector<std::string> names = checkpoint.config().texts("architectures");
  const auto is_named = [&](std::string_view ending) {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return name != family.architecture && name.ends_with(ending); });
  };
  if (is_named("ForSequenceClassification") || labels_tokens(checkpoint.config())) return Task::classify;
  return family.is_encoder || is_named("Model") || sentence_settings(checkpoint).pooling ? Task::embed : Task::generate;
}

}  // namespace quire
