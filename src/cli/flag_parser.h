#pragma once

#include <string>
#include <vector>

#include "cli/flags.h"

namespace quire {

// Calls the setters of the flags in `arguments`; of a repeated flag the last wins. Underscores in a flag's name stand
// for dashes. Returns false where it printed the help instead, with `heading` above the flags and `example` below.
bool parse_flags(const std::string& command, const std::string& heading, const std::string& example, const Flags& flags,
                 std::vector<std::string> arguments);

}  // namespace quire
