#pragma once

#include "cli/flags.h"
#include "engine/options.h"

namespace quire {

// The flags for the KV cache beyond the device, and for its events.
void add_kv_flags(Flags& flags, EngineOptions& options);

}  // namespace quire
