#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "program/ops.h"

namespace quire {

// Fails on a name, as configs spell it, that no op implements.
Activation activation_named(const Config& config, std::string_view key, std::string_view otherwise);

float real(const Config& config, std::string_view key, std::optional<double> otherwise = {});

struct KeySpelling {
  const char* own;
  const char* usual;
};

// The config with a family's own keys copied over the usual ones.
Config respelled(const Config& config, std::span<const KeySpelling> keys);

// A size that may be 0.
int count(const Config& config, std::string_view key, int otherwise = 0);

bool has_setting(const Config& config, std::string_view key, std::string_view json);

// Fails where the config gives `key` a value other than `json`, since Quire has only that arithmetic.
void require_setting(const Config& config, std::string_view key, std::string_view json);

// Whether the list `key` holds `layer`.
bool lists_layer(const Config& config, std::string_view key, int layer);

// The entry for `layer` in the list of numbers or flags `key`, or its one number for all. `otherwise` stands for a
// null, and for the end of a short list.
double of_layer(const Config& config, std::string_view key, int layer, double otherwise);

// Step's and Ling's limit on a layer's gated product, from such a list.
GateLimit limit_of_layer(const Config& config, std::string_view key, int layer);

// Whether `layer_types` calls the layer `type` rather than "full_attention"; `otherwise` where there is no such list.
bool layer_is(const Config& config, int layer, std::string_view type, bool otherwise);

// Whether `mlp_layer_types` calls the layer "sparse" rather than "dense"; likewise.
bool layer_is_sparse(const Config& config, int layer, bool otherwise);

}  // namespace quire
