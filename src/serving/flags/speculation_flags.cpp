#include "serving/flags/speculation_flags.h"

#include <algorithm>
#include <memory>

#include "base/json.h"
#include "base/log.h"
#include "serving/flags/syntax/flag_syntax.h"
#include "serving/input/field.h"
#include "serving/input/request_error.h"

namespace quire {
namespace {

// As in vLLM, a config with no method goes by its model's name.
DraftMethod method_of(std::string name, std::string model) {
  std::ranges::transform(model, model.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.empty()) {
    if (model.empty()) reject("method", "is missing, and so is `model`");
    name = model == "ngram" || model == "[ngram]" ? "ngram" : "draft_model";
    for (const char* known : {"eagle3", "dflash"}) {
      if (model.find(known) != std::string::npos) name = known;
    }
  }
  if (name.ends_with("_mtp")) return DraftMethod::mtp;
  using enum DraftMethod;
  for (const DraftMethod method : {ngram, draft_model, mtp, eagle3, dflash}) {
    if (name == name_of(method)) return method;
  }
  reject("method", "is {}, but Quire has ngram, draft_model, mtp, eagle3 and dflash", name);
}

// As in vLLM, one bound alone stands for both.
void take_lookup(Body& config, SpeculationOptions& options) {
  constexpr int kLongest = 256;
  const std::optional<int> least = config.take("prompt_lookup_min").integer(1, kLongest);
  const std::optional<int> most = config.take("prompt_lookup_max").integer(least.value_or(1), kLongest);
  options.lookup_min = least.value_or(most.value_or(options.lookup_min));
  options.lookup_max = most.value_or(least.value_or(options.lookup_max));
}

void take_model(Body& config, const CheckpointOptions& target, SpeculationOptions& options) {
  options.revision = config.take("revision").text();
  config.take("draft_tensor_parallel_size").integer(1, 1);
  options.open_model = [target, quantization = config.take("quantization").text()](const SpeculationOptions& self) {
    CheckpointOptions own;
    own.model = self.model;
    if (!self.revision.empty()) own.revision = self.revision;
    own.download_dir = target.download_dir;
    own.dummy_weights = target.dummy_weights;
    own.plugins = target.plugins;
    own.quantization = quantization;
    return std::shared_ptr(open_checkpoint(own));
  };
}

SpeculationOptions parse_config(const std::string& text, const CheckpointOptions& target) {
  Body config(Field::parse(text, "the value"));
  SpeculationOptions options;
  options.model = config.take("model").text();
  options.method = method_of(config.take("method").text(), options.model);
  options.max_drafts = config.take("num_speculative_tokens").integer(1, kMaxDrafts);
  options.disable_by_batch_size = config.take("disable_by_batch_size").integer(1);
  options.adaptive = config.take("adaptive").flag(true);
  config.take("disable_padded_drafter_batch").flag();  // Nothing is padded.
  for (const char* key : {"attention_backend", "moe_backend", "enforce_eager", "max_model_len"}) {
    if (config.take(key)) log_warning("--speculative-config.{} has no effect. A drafter runs as its model does.", key);
  }
  if (options.method == DraftMethod::ngram) {
    take_lookup(config, options);
  } else {
    take_model(config, target, options);
  }
  for (const std::string& name : config.ignored()) {
    reject(name, "is not supported with the method {}", name_of(options.method));
  }
  return options;
}

}  // namespace

void add_speculation_flags(Flags& flags, const CheckpointOptions& target, EngineOptions& options) {
  const auto config = std::make_shared<Json>();
  const auto add = [config](const std::string& key, const Json& value) {
    if (config->contains(key)) fail("{} is given twice, in --speculative-config and by a flag of its own", key);
    (*config)[key] = value;
  };
  const auto add_all = [config, add](const std::string& text) {
    const Json object = parse_json(text, "the value");
    if (!object.is_object()) fail("the value must be an object");
    if (config->is_null()) *config = Json::object();
    for (const auto& [key, value] : object.items()) add(key, value);
  };
  using enum Flag::Kind;
  flags.push_back({"--speculative-config,-sc", "JSON",
                   "method (ngram, draft_model, mtp, eagle3 or dflash), model, num_speculative_tokens", json, add_all});
  // The drafter is opened as the target is, whichever flag comes first.
  flags.back().finish = [config, &target, &options] {
    try {
      if (!config->is_null()) options.speculation = parse_config(dump_json(*config), target);
    } catch (const Error& error) {
      fail(error.kind(), "--speculative-config: {}", error.what());
    }
  };
  flags.insert(flags.end(), {{"--spec-method", "NAME", "The same as --speculative-config.method", value,
                              [add](const std::string& text) { add("method", text); }},
                             {"--spec-model", "MODEL", "The same as --speculative-config.model", value,
                              [add](const std::string& text) { add("model", text); }},
                             {"--spec-tokens", "N", "The same as --speculative-config.num_speculative_tokens", value,
                              [add](const std::string& text) { add("num_speculative_tokens", json_or_text(text)); }}});
}

}  // namespace quire
