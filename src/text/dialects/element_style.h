#pragma once

#include <string_view>

#include "base/json_fwd.h"
#include "text/dialects/records.h"

namespace quire::dialects {

// The `style` of a tool's arguments under Codec::elements. It lets a model write only what the parser reads back as it
// was meant, and fails on a name that no tag can hold.
Json element_style(const ToolDialect& dialect, std::string_view tool, const Json& schema);

}  // namespace quire::dialects
