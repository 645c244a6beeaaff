#pragma once

#include <filesystem>

#include "base/modules/plugins.h"

namespace quire {

// Adds what the library at `file` supplies to `plugins`. None of its code runs unless it was built for this Quire. Any
// thread may call it.
void load_plugin(const std::filesystem::path& file, Plugins& plugins);

}  // namespace quire
