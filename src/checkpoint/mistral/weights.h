#pragma once

#include <memory>
#include <string>

#include "checkpoint/source.h"

// Mistral's consolidated.safetensors.
namespace quire::mistral {

// True for the calibrated scales of the KV cache.
bool is_unread(const std::string& name);

std::string transformers_name(const std::string& name);

// Mistral's RoPE turns neighbouring rows of a head, and transformers' turns its two halves.
std::unique_ptr<Importer> with_halved_heads(std::unique_ptr<Importer> importer, const Config& config);

}  // namespace quire::mistral
