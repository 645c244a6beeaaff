#pragma once

#include <filesystem>

#include "engine/adapters/adapter.h"
#include "program/program.h"

namespace quire {

// Reads the PEFT adapter in `folder` for a model with this space. Fails, naming the module, where it does not fit.
Adapter read_adapter(const std::filesystem::path& folder, const AdapterSpace& own_space);

}  // namespace quire
