#pragma once

#include "serving/flags/syntax/flags.h"
#include "serving/model/model_options.h"

namespace quire {

// llama-server's names for what Quire's own flags do, which `flags` must have already.
void add_llama_server_flags(Flags& flags, ModelOptions& options);

}  // namespace quire
