#pragma once

#include <string>
#include <vector>

#include "cli/flags.h"

namespace quire {

// Calls the setters of the flags in `arguments`, and in the file that --config names; of a repeated flag the last wins.
// See flag_syntax.h. Returns false where it printed the help instead, with `heading` above and `example` below.
bool parse_flags(const std::string& command, const std::string& heading, const std::string& example, const Flags& flags,
                 std::vector<std::string> arguments);

}  // namespace quire
