#pragma once

#include "api/model_options.h"
#include "cli/flags.h"

namespace quire {

// MODEL, the engine's flags, and those for the tokenizer, the template, the parsers and sampling.
void add_model_flags(Flags& flags, api::ModelOptions& options);

// The flags that shape a JSON reply.
void add_reply_flags(Flags& flags, api::ModelOptions& options);

// vLLM's flags that Quire has no use for. Each is accepted with a notice where it cannot change a result, and otherwise
// refused with the reason.
void add_vllm_flags(Flags& flags);

}  // namespace quire
