#pragma once

#include <string_view>

namespace quire {

// A line as a user's editor may have saved it, without a byte order mark or the line's end. Empty if it is blank.
inline std::string_view clean_line(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  if (line.find_first_not_of(" \t\r\n") == std::string_view::npos) return {};
  return line.substr(0, line.find_last_not_of("\r\n") + 1);
}

}  // namespace quire
