#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"

namespace quire {

// Brings the files that the hub model `options.model` needs into the Hugging Face cache. Returns its snapshot folder,
// or the first shard of its GGUF file.
std::filesystem::path fetch_from_hub(const CheckpointOptions& options);

}  // namespace quire
