#include "cli/serve/registry_flags.h"

#include <algorithm>
#include <limits>

#include "cli/serve/llama_server_flags.h"
#include "cli/serve/server_flags.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/model_flags.h"
#include "serving/flags/syntax/flag_parser.h"
#include "serving/flags/vllm/vllm_flags.h"
#include "serving/requests/request_memory.h"

namespace quire {
namespace {

using enum Flag::Kind;

constexpr int kAny = std::numeric_limits<int>::max();
constexpr size_t kMaxModels = 1024;
constexpr double kMaxIdleSeconds = 1e8;

void add_served_model_flags(Flags& flags, ModelOptions& model) {
  add_model_flags(flags, model);
  add_reply_flags(flags, model);
  flags.insert(flags.end(),
               {{"--max-num-queued-reqs", "N", "Answer 503 past this many open choices (no limit)", value,
                 within(1, kAny, model.max_num_queued_reqs)},
                {"--max-num-queued-tokens", "N", "Answer 503 while this many prompt tokens await prefill (no limit)",
                 value, within(1, kAny, model.max_num_queued_tokens)},
                {"--stream-interval", "N", "Tokens in each chunk of a stream, at least (1)", value,
                 within(1, kAny, model.stream_interval)},
                {"--enable-force-include-usage", "", "Put usage in every chunk of a stream", toggle,
                 into(model.enable_force_include_usage)}});
  add_llama_server_flags(flags, model);
}

// A key that seemed to guard one model would guard nothing.
Flags refused_server_flags() {
  Flags flags;
  server::ServerOptions unused;
  add_server_flags(flags, unused);
  for (Flag& flag : flags) {
    flag.set = [](const std::string& /*text*/) { fail("it holds for the whole server, so give it outside `models`"); };
  }
  return flags;
}

}  // namespace

void RegistryFlags::add_to(Flags& flags) {
  ModelOptions& model = options_.common;
  add_served_model_flags(flags, model);
  Flag& positional = *std::ranges::find(flags, "MODEL", &Flag::names);
  positional.kind = positionals;
  positional.help += "; none offers those in the hub's cache";
  // `quire serve "$UNSET"` must not offer every model on the machine.
  for (Flag& flag : flags) flag.refuses_blank |= flag.names == "MODEL" || flag.names.starts_with("--model,");
  positional.set = [this, set_first = positional.set](const std::string& text) {
    if (models_.empty()) set_first(text);
    models_.push_back(text);
  };
  const auto set_idle_time = [this](const std::string& text) {
    options_.idle_seconds.reset();
    if (text != "-1") within(0.001, kMaxIdleSeconds, options_.idle_seconds)(text);
  };
  const auto set_most = [this](const std::string& text) {
    within(0, kAny, options_.models_max)(text);
    if (options_.models_max == 0) options_.models_max = kAny;
  };
  flags.insert(
      flags.end(),
      {{"--models", "JSON", "A list of models, each an object of `model` and its own flags", json,
        [this](const std::string& text) { entries_ = Field::parse(text, "the value", "models"); }},
       {"--models-dir", "PATH", "Also offer the models in this folder", value,
        [this](const std::string& text) { options_.models_dir = text; }},
       {"--models-max", "N", "Models that are loaded at once; 0 is any (those named, and 4 more)", value, set_most},
       {"--sleep-idle-seconds", "SECONDS", "Unload a model that has had no request for this long (never)", value,
        set_idle_time},
       {"--max-request-memory", "BYTES",
        "Answer 503 once open requests hold this much (an eighth of memory, from 256M to 4G)", value,
        within(size_t{1} << 20, size_t{1} << 50, model.max_request_memory)}});
}

RegistryOptions RegistryFlags::options() const {
  RegistryOptions options = options_;
  ModelOptions& common = options.common;
  if (!common.max_request_memory) common.max_request_memory = default_request_memory();
  std::vector<std::string> names = models_;
  if (names.empty() && !common.checkpoint.model.empty()) names = {common.checkpoint.model};
  for (const std::string& name : names) options.named.emplace_back(common).checkpoint.model = name;
  for (const Field& entry : entries_.items(kMaxModels)) {
    try {
      options.named.push_back(with_own_flags(entry));
    } catch (const std::runtime_error& error) {
      fail("{}: {}", entry.path(), error.what());
    }
  }
  const size_t sharers = options.named.size() + (options.finds_models() ? 2 : 0);
  if (sharers > 1 && !(common.served_model_names.empty() && common.lora_modules.empty())) {
    fail(
        "--served-model-name and --lora-modules belong to one model; with several, give them under `models` in "
        "--config");
  }
  return options;
}

ModelOptions RegistryFlags::with_own_flags(const Field& entry) const {
  const ModelOptions& common = options_.common;
  ModelOptions model = common;
  model.checkpoint.model = entry.is_text() ? entry.text() : "";
  if (!entry.is_text()) {
    Flags flags = refused_server_flags();
    add_served_model_flags(flags, model);
    add_vllm_flags(flags);
    set_flags(flags, read_settings(flags, entry.dump()));
  }
  require_model(model.checkpoint);
  if (model.responses_store_bytes != common.responses_store_bytes ||
      model.responses_store_seconds != common.responses_store_seconds) {
    fail("all models share one store of responses, so give its flags outside `models`");
  }
  return model;
}

}  // namespace quire
