#pragma once

#include "models/blocks/decoder.h"
#include "models/drafters/extension.h"

// What the drafters that are checkpoints of their own have in common.
namespace quire {

// Fails unless one of the config's architectures, or its type in the speculators format, names `method`.
void require_method(const Config& config, std::string_view method);

// With the drafter's embedding, or the target's where it has none.
Decoder drafters_decoder(Extension& extension);

// From the drafter's head, or the target's where it has none. A token that the drafter lacks is never picked.
Value drafters_logits(Extension& extension, const Decoder& d, Value x);

// The number of drafts that a config in the speculators format proposes.
int proposed_drafts(const Config& config, int otherwise);

void check_all_used(const Checkpoint& checkpoint, std::string_view method);

}  // namespace quire
