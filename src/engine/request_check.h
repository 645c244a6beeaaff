#pragma once

#include "engine/info.h"
#include "engine/request.h"

namespace quire {

// Fails with ErrorKind::invalid, naming the field as the API spells it, where the request cannot run.
void check_request(const Request& request, const EngineInfo& info);

}  // namespace quire
