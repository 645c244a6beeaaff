#pragma once

#include <memory>
#include <string>

#include "checkpoint/source.h"

// The tower for sound in a projector's file.
namespace quire::gguf {

// Adds its `audio_config` to `config`, and names the multimodal architecture. Returns false, and changes nothing, where
// the file has no such tower that Quire reads. Fails where it is another model's.
bool add_sound_config(const Config& model, const Config& metadata, const TensorStore& tensors, Json& config);

bool is_of_sound(const std::string& name);

// Gives the tower's tensors under transformers' names, and leaves all others to `rest`.
std::unique_ptr<Importer> sound_importer(std::unique_ptr<Importer> rest, const Config& config);

}  // namespace quire::gguf
