#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"

namespace quire {

// Brings the files that the hub model `options.model` needs into the Hugging Face cache. Returns its snapshot folder,
// or the first shard of its GGUF file.
std::filesystem::path fetch_from_hub(const CheckpointOptions& options);

// The same for the PEFT adapter `name`, at its main branch.
std::filesystem::path fetch_adapter_from_hub(const std::string& name, const std::filesystem::path& download_dir);

}  // namespace quire
