#pragma once

#include "checkpoint/checkpoint.h"
#include "cli/flags.h"
#include "engine/options.h"

namespace quire {

// --speculative-config. `flags` must already have those of the target's checkpoint.
void add_speculation_flags(Flags& flags, const CheckpointOptions& target, EngineOptions& options);

}  // namespace quire
