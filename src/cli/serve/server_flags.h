#pragma once

#include "server/options.h"
#include "serving/flags/syntax/flags.h"

namespace quire {

// Where the server listens, who may use it, and how it reports.
void add_server_flags(Flags& flags, server::ServerOptions& server);

// Adds VLLM_API_KEY's key, where no flag gave one.
void read_key_variable(server::ServerOptions& server);

}  // namespace quire
