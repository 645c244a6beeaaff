#pragma once

#include <filesystem>

#include "checkpoint/store.h"

namespace quire::safetensors {

// The tensors of every shard in `folder`.
TensorStore read_folder(const std::filesystem::path& folder);

}  // namespace quire::safetensors
