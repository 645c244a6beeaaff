#pragma once

#include <string>
#include <string_view>

namespace quire {

// Spells out, as "\x1b", each control character with which text could command a terminal or forge a line, and each
// stray byte that a terminal might take for one. Those in `kept` stay as they are.
std::string printable(std::string_view text, std::string_view kept = "");

}  // namespace quire
