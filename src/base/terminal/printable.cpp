#include "base/terminal/printable.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace quire {
namespace {

// 0 where `text` starts with a stray byte.
size_t character_size(std::string_view text) {
  const auto size = static_cast<size_t>(std::countl_one(static_cast<uint8_t>(text[0])));
  if (size == 0) return 1;
  if (size == 1 || size > std::min<size_t>(text.size(), 4) || static_cast<uint8_t>(text[0]) < 0xC2) return 0;
  return std::ranges::all_of(text.substr(1, size - 1), [](char byte) { return (byte & 0xC0) == 0x80; }) ? size : 0;
}

}  // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string shown;
  while (!text.empty()) {
    const size_t size = character_size(text);
    const auto code = static_cast<uint8_t>(size == 2 && text[0] == '\xC2' ? text[1] : text[0]);
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    if (size == 0 || (is_control && kept.find(text[0]) == std::string_view::npos)) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += text.substr(0, size);
    }
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return shown;
}

}  // namespace quire
