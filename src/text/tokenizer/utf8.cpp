#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>

namespace quire {

Utf8Character first_character(std::string_view bytes) {
  using State = Utf8Character::State;
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {State::valid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {State::invalid, 0, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {State::unfinished, 0, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {State::invalid, 0, i};
    code = code << 6 | (byte & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {State::valid, code, size};
}

Utf8Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return first_character(text.substr(start));
}

void append_utf8(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t size = 0;
  while (size < bytes.size()) {
    const Utf8Character character = first_character(bytes.substr(size));
    if (character.state != Utf8Character::State::valid) break;
    size += character.size;
  }
  return size;
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_utf8_prefix(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(valid + first_character(bytes.substr(valid)).size);
  }
}

}  // namespace quire
