#pragma once

#include "api/model_options.h"
#include "cli/flags.h"

namespace quire {

void add_lora_flags(Flags& flags, api::ModelOptions& options);

}  // namespace quire
