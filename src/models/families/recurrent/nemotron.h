#pragma once

#include <string>

#include "models/blocks/decoder.h"

// Nemotron-H's layers, which its module for predicting further tokens is made of too.
namespace quire {

// The config with the keys that Decoder reads, and with its older spellings replaced.
Config nemotron_config(const Config& config);

// A letter for each layer, from a list or else from the older string: M is Mamba-2, * attention, - an MLP and E a
// mixture of experts.
std::string nemotron_pattern(const Config& config, const std::string& prefix = "");

// `x` plus what a mixer of that kind makes of its norm. The decoder's config is from nemotron_config().
Value nemotron_layer(const Decoder& d, char kind, const Scope& norm, const Scope& mixer, Value x);

}  // namespace quire
