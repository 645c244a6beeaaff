#pragma once

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "verify/check.h"

namespace quire::verify {

// Loads the model with a small cache, and holds its results under batching, caching, scoring and preemption to its
// results alone. Returns its fingerprint.
std::string check_same_bits(Checkpoint& checkpoint, EngineOptions options, const Listener& listener);

}  // namespace quire::verify
