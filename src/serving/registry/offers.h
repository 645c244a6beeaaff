#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/stored_models.h"
#include "serving/model/model_options.h"

namespace quire {

// Which models a server has. docs/several-models.md describes the flags.
struct RegistryOptions {
  ModelOptions common;              // Of the models that are found, and of the stores that all share.
  std::vector<ModelOptions> named;  // Without any, the hub's cache is offered.
  std::filesystem::path models_dir;
  std::optional<int> models_max;
  std::optional<double> idle_seconds;

  bool finds_models() const { return named.empty() || !models_dir.empty(); }
  bool has_one_model() const { return named.size() == 1 && !finds_models(); }
};

// A model that requests may name.
struct Offer {
  ModelOptions options;               // It has at least one served name.
  std::vector<std::string> adapters;  // The names in --lora-modules.
  std::optional<StoredModel> found;   // Unset where it was named.

  const std::string& name() const { return options.served_model_names.front(); }
  bool answers_to(const std::string& name) const;
};

// Fails where two have one name, or where their flags suit only a model that is served alone.
std::vector<Offer> named_offers(const RegistryOptions& options);

// Those in --models-dir and the hub's cache now, but for architectures that Quire lacks.
std::vector<Offer> found_offers(const RegistryOptions& options);

}  // namespace quire
