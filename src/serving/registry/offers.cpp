#include "serving/registry/offers.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/config/model_config.h"
#include "models/family.h"
#include "serving/model/adapter_registry.h"
#include "serving/model/open_model.h"

namespace quire {
namespace {

void check_may_share(const RegistryOptions& all, const ModelOptions& model) {
  const bool has_ranks = model.engine.backend.parallel.size() > 1;
  if (!all.has_one_model() && (has_ranks || model.engine.data_parallel_size > 1)) {
    fail(ErrorKind::unsupported,
         "--tensor-parallel-size, --pipeline-parallel-size and --data-parallel-size are for a server with one model; "
         "give each of several models a --device instead");
  }
  if (has_ranks && all.idle_seconds) {
    fail(ErrorKind::unsupported, "--sleep-idle-seconds cannot unload a model that is spread over ranks");
  }
}

// A GGUF file's header takes too long to read for a listing.
bool may_be_supported(const StoredModel& model, const Plugins& plugins) {
  if (model.is_gguf() || !std::filesystem::exists(model.path / "config.json")) return true;
  try {
    family_of(read_config(model.path / "config.json"), plugins);
    return true;
  } catch (const Error& error) {
    return error.kind() != ErrorKind::unsupported;  // Any other fault is reported to whoever asks for the model.
  }
}

}  // namespace

bool Offer::answers_to(const std::string& name) const {
  return std::ranges::count(options.served_model_names, name) + std::ranges::count(adapters, name) > 0;
}

std::vector<Offer> named_offers(const RegistryOptions& options) {
  if (options.finds_models()) check_may_share(options, options.common);
  if (!options.models_dir.empty() && !std::filesystem::is_directory(options.models_dir)) {
    fail(ErrorKind::not_found, "--models-dir is {}, which is not a folder", options.models_dir.string());
  }
  std::vector<Offer> offers;
  for (const ModelOptions& model : options.named) {
    check_may_share(options, model);
    Offer offer{model, AdapterRegistry::check_options(model)};
    offer.options.served_model_names = served_names(model);
    for (const auto* names : {&offer.options.served_model_names, &offer.adapters}) {
      for (const std::string& name : *names) {
        if (std::ranges::none_of(offers, [&](const Offer& earlier) { return earlier.answers_to(name); })) continue;
        fail("two models are called {}; give each its own served-model-name, under `models` in --config", name);
      }
    }
    offers.push_back(std::move(offer));
  }
  return offers;
}

std::vector<Offer> found_offers(const RegistryOptions& options) {
  std::vector<Offer> offers;
  const auto add = [&](const StoredModel& model, const std::string& to_load) {
    if (!may_be_supported(model, options.common.checkpoint.plugins)) return;
    Offer& offer = offers.emplace_back(Offer{.options = options.common, .found = model});
    offer.options.checkpoint.model = to_load;
    offer.options.served_model_names = {model.name};
  };
  if (!options.models_dir.empty()) {
    for (const StoredModel& model : models_in(options.models_dir)) add(model, model.path);
  }
  if (options.named.empty()) {
    for (const StoredModel& model : cached_models(options.common.checkpoint.download_dir)) add(model, model.name);
  }
  return offers;
}

}  // namespace quire
