#pragma once

#include "backend/open.h"

namespace quire {

// A backend that is loaded at run time is a shared library from the same build, beside the executable. It exports this
// function under the name kModuleEntry. Where it finds no device it throws ErrorKind::not_found, with the reason.
using ModuleEntry = void (*)(const BackendOptions& options, int device_index, Backend& backend);

inline constexpr const char* kModuleEntry = "quire_open_module";

}  // namespace quire
