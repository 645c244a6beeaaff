#pragma once

#include <string>
#include <vector>

#include "serving/flags/syntax/flag_syntax.h"
#include "serving/flags/syntax/flags.h"

namespace quire {

// Calls the setters of the flags in `arguments`, and in the file that --config names; of a repeated flag the last wins.
// See flag_syntax.h. Returns false where it printed the help instead, with `heading` above and `example` below.
// Without `read_config` there is no --config, and no yaml-cpp to link: Debian's cannot go into a shared library.
bool parse_flags(const std::string& command, const std::string& heading, const std::string& example, const Flags& flags,
                 std::vector<std::string> arguments, decltype(&read_config_file) read_config = read_config_file);

// The same, where these settings are all that is given.
void set_flags(const Flags& flags, const std::vector<Setting>& settings);

}  // namespace quire
