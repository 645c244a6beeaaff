#pragma once

#include <memory>

#include "engine/info.h"
#include "engine/options.h"
#include "engine/request.h"
#include "program/program.h"

namespace quire {

// With --enable-lora, has the recorded program take adapters. Otherwise returns null.
std::shared_ptr<const AdapterSpace> set_up_adapters(Program& program, Task task, const EngineOptions& options);

// Fails where the request's adapter was read for an unlike engine.
void check_adapter(const Request& request, const EngineInfo& info);

}  // namespace quire
