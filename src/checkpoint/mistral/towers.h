#pragma once

#include <string>

#include "checkpoint/config/config.h"

// Pixtral's and Voxtral's towers in Mistral's own format.
namespace quire::mistral {

// Makes `config`, of the text model, that of the multimodal architecture if `params` has a tower. One that Quire lacks
// is then left undescribed.
void add_towers(const Config& params, Json& config);

// transformers' name for a tensor that lies in a tower or beside one. Empty for any other.
std::string tower_tensor_name(const std::string& name);

}  // namespace quire::mistral
