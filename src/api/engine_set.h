#pragma once

#include <memory>
#include <vector>

#include "engine/engine.h"

namespace quire::api {

// Loads `options.data_parallel_size` engines, each on the next GPU or on its share of the CPU's threads.
std::vector<std::unique_ptr<Engine>> load_engines(Checkpoint& checkpoint, const EngineOptions& options);

}  // namespace quire::api
