#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// The first character of some bytes.
struct Utf8Character {
  enum class State { valid, unfinished, invalid };
  State state = State::valid;
  char32_t code = 0;  // Only where valid.
  size_t size = 0;    // Where not valid: the bytes that one U+FFFD stands for, as Python and Rust count them.
};

// `bytes` must not be empty.
Utf8Character first_character(std::string_view bytes);
// `text` must be valid and not empty.
Utf8Character last_character(std::string_view text);

void append_utf8(std::string& text, char32_t code);

// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8_prefix(std::string_view bytes);

// Invalid and unfinished characters become U+FFFD.
std::string to_valid_utf8(std::string_view bytes);

}  // namespace quire
