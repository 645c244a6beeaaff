#include "serving/pooling/pooling_settings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "models/blocks/classifier.h"
#include "models/pooling.h"
#include "text/chat/built_in/rerank.h"

namespace quire {
namespace {

RowActivation classifier_activation(const Config& config, const Config& sentences, int labels) {
  // A cross-encoder names a class of PyTorch's, in one of three places.
  std::string name = config.text("sbert_ce_default_activation_function", "");
  if (config.has("sentence_transformers")) name = config.child("sentence_transformers").text("activation_fn", name);
  name = sentences.text("activation_fn", name);
  if (name.ends_with(".Identity")) return RowActivation::none;
  if (name.ends_with(".Sigmoid")) return RowActivation::sigmoid;
  if (!name.empty()) fail(ErrorKind::unsupported, "{}: Quire lacks the activation {}", config.origin(), name);

  const std::string problem = config.text("problem_type", "");
  if (problem == "regression") return RowActivation::none;
  return labels == 1 || problem == "multi_label_classification" ? RowActivation::sigmoid : RowActivation::softmax;
}

// A GGUF file has no companions.
Config companion(const Checkpoint& checkpoint, const char* name) {
  if (checkpoint.folder().empty()) return {std::make_shared<Json>(Json::object()), name};
  return read_optional_config(checkpoint.folder() / name);
}

void read_prompts(const Config& sentences, PoolingSettings& settings) {
  const Config prompts = sentences.child("prompts");
  for (const auto& [name, text] : prompts.json().items()) settings.prompts[name] = prompts.text(name, "");
  if (!sentences.has("default_prompt_name")) return;
  const std::string name = sentences.text("default_prompt_name");
  // sentence-transformers has these two, empty, for every model.
  if (!settings.prompts.contains(name) && name != "query" && name != "document") {
    fail("{}: default_prompt_name is '{}', which is not one of its prompts", sentences.origin(), name);
  }
  settings.default_prompt = settings.prompts[name];
}

void read_own_template(const Config& module, PoolingSettings& settings) {
  settings.has_own_template = module.child("modality_config").has("message");
  if (!settings.has_own_template) return;
  const Config kwargs = module.child("processing_kwargs").child("chat_template");
  if (kwargs.text("chat_template", "default") != "default") {
    fail(ErrorKind::unsupported,
         "{} names a template, but Quire takes the default one; remove the name, and give it with --chat-template",
         kwargs.origin());
  }
  settings.template_kwargs = dump_json(kwargs.json());
}

void divide(std::span<float> row, double divisor) {
  for (float& number : row) number = static_cast<float>(number / divisor);
}

}  // namespace

PoolingSettings read_pooling_settings(Checkpoint& checkpoint, const EngineInfo& info) {
  const Config& config = checkpoint.config();
  const Config saved = companion(checkpoint, "config_sentence_transformers.json");
  PoolingSettings settings{.head = {checkpoint, info.task, info.output_width}};
  settings.width = settings.head.width();
  read_prompts(saved, settings);
  // Some models list theirs in config.json instead.
  const Config instructions = config.child("task_instructions");
  for (const auto& [name, text] : instructions.json().items()) {
    if (text.is_string()) settings.prompts.try_emplace(name, instructions.text(name));
  }
  read_own_template(companion(checkpoint, "sentence_bert_config.json"), settings);
  if (info.task == Task::embed) {
    const SentenceSettings sentences = sentence_settings(checkpoint);
    settings.activation = RowActivation::normalise;
    settings.activates_by_default = sentences.normalise;
    settings.lower_case = sentences.lower_case;
    settings.pools_prompt = sentences.pools_prompt;
    settings.max_length = sentences.max_length.value_or(0);
    if (saved.has("truncate_dim")) settings.width = std::min(settings.width, saved.size("truncate_dim"));
    settings.matryoshka_dimensions = config.integers("matryoshka_dimensions");
    settings.is_matryoshka = config.flag("is_matryoshka", false) || !settings.matryoshka_dimensions.empty();
    return settings;
  }
  const Json* metadata = checkpoint.gguf_metadata();
  if (metadata != nullptr && metadata->contains(kRerankTemplateKey)) settings.has_own_template = true;
  settings.labels_tokens = labels_tokens(config);
  settings.activation = classifier_activation(config, saved, settings.width);
  for (int i = 0; i < settings.width; ++i) {
    settings.labels.push_back(config.has("id2label") ? config.child("id2label").text(std::to_string(i), "") : "");
  }
  return settings;
}

void activate(RowActivation activation, std::span<float> row) {
  double sum = 0;
  switch (activation) {
    case RowActivation::none:
      break;
    case RowActivation::normalise:
      for (const double number : row) sum += number * number;
      if (sum > 0) divide(row, std::sqrt(sum));
      break;
    case RowActivation::sigmoid:
      for (float& number : row) number = static_cast<float>(1 / (1 + std::exp(-double{number})));
      break;
    case RowActivation::softmax:
      for (const double largest = std::ranges::max(row); float& number : row) {
        number = static_cast<float>(std::exp(number - largest));
        sum += number;
      }
      divide(row, sum);
      break;
  }
}

}  // namespace quire
