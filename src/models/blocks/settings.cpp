#include "models/blocks/settings.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "models/blocks/layers.h"

namespace quire {
namespace {

bool listed_as(const Config& config, std::string_view key, int layer, std::string_view yes, std::string_view no) {
  const std::vector<std::string> types = config.texts(key);
  if (layer >= std::ssize(types)) fail("{}: {} has no entry for layer {}", config.origin(), key, layer);
  if (types[layer] != yes && types[layer] != no) {
    fail(ErrorKind::unsupported, "{}: {} has '{}', where this family has {} and {}", config.origin(), key, types[layer],
         yes, no);
  }
  return types[layer] == yes;
}

}  // namespace

Activation activation_named(const Config& config, std::string_view key, std::string_view otherwise) {
  const std::string name = config.text(key, otherwise);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
  if (name == "gelu") return Activation::gelu;
  if (name == "relu") return Activation::relu;
  if (name == "relu2") return Activation::relu_squared;
  fail(ErrorKind::unsupported, "{}: {} is '{}', an activation that Quire lacks", config.origin(), key, name);
}

float real(const Config& config, std::string_view key, std::optional<double> otherwise) {
  return static_cast<float>(config.number(key, otherwise));
}

Config respelled(const Config& config, std::span<const KeySpelling> keys) {
  auto settings = std::make_shared<Json>(config.json());
  for (const auto& [own, usual] : keys) {
    if (const Json* value = find_member(config.json(), own)) (*settings)[usual] = *value;
  }
  return {std::move(settings), config.origin()};
}

int count(const Config& config, std::string_view key, int otherwise) {
  if (!config.has(key)) return otherwise;
  return config.number(key) == 0 ? 0 : config.size(key);
}

bool has_setting(const Config& config, std::string_view key, std::string_view json) {
  const Json* value = find_member(config.json(), key);
  return value != nullptr && *value == parse_json(json, key);
}

void require_setting(const Config& config, std::string_view key, std::string_view json) {
  const Json* value = find_member(config.json(), key);
  if (value == nullptr || has_setting(config, key, json)) return;
  fail(ErrorKind::unsupported, "{}: {} is {}, but Quire has only {} for this family", config.origin(), key,
       dump_json(*value), json);
}

bool lists_layer(const Config& config, std::string_view key, int layer) {
  return std::ranges::count(config.integers(key), layer) > 0;
}

double of_layer(const Config& config, std::string_view key, int layer, double otherwise) {
  const Json* list = find_member(config.json(), key);
  if (list == nullptr || !list->is_array()) return config.number(key, otherwise);
  if (std::cmp_greater_equal(layer, list->size()) || (*list)[layer].is_null()) return otherwise;
  const Json& entry = (*list)[layer];
  if (entry.is_boolean()) return entry.get<bool>() ? 1 : 0;
  if (!entry.is_number() || !std::isfinite(entry.get<double>())) {
    fail("{}: {} has {:.80} for layer {}, which is not a number", config.origin(), key, dump_json(entry), layer);
  }
  return entry.get<double>();
}

GateLimit limit_of_layer(const Config& config, std::string_view key, int layer) {
  return hard_limit(Limiting::after, static_cast<float>(of_layer(config, key, layer, 0)));
}

bool layer_is(const Config& config, int layer, std::string_view type, bool otherwise) {
  return config.has("layer_types") ? listed_as(config, "layer_types", layer, type, "full_attention") : otherwise;
}

bool layer_is_sparse(const Config& config, int layer, bool otherwise) {
  return config.has("mlp_layer_types") ? listed_as(config, "mlp_layer_types", layer, "sparse", "dense") : otherwise;
}

}  // namespace quire
