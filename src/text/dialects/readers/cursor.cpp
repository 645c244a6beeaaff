#include "text/dialects/readers/cursor.h"

#include <algorithm>

#include "text/tokenizer/utf8.h"

namespace quire::dialects {
namespace {

constexpr size_t kLongestHole = 256;
constexpr size_t kLongestSpace = 64;

bool ends_word(char c) { return is_space(c) || std::string_view("<>[]{}()\"',`").find(c) != std::string_view::npos; }

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string_view Cursor::take(size_t size) {
  const std::string_view taken = text.substr(position, size);
  position += taken.size();
  return taken;
}

std::string_view Cursor::take_character() { return take(first_character(rest()).size); }

std::string_view Cursor::take_until(std::string_view stops) { return take(rest().find_first_of(stops)); }

void Cursor::skip_spaces() { take(rest().find_first_not_of(kSpaces)); }

bool Lookahead::has_text() {
  if (matched() && cursor_.at_end()) result_ = Result::ran_out;
  return matched();
}

void Lookahead::character(char expected) {
  if (has_text() && cursor_.take(1)[0] != expected) result_ = Result::differs;
}

Lookahead& Lookahead::literal(std::string_view text) {
  for (size_t i = 0; i < text.size() && matched(); ++i) character(text[i]);
  return *this;
}

Lookahead& Lookahead::spaces() {
  for (size_t count = 0; has_text() && is_space(cursor_.peek()); ++count) {
    if (count == kLongestSpace) result_ = Result::differs;
    ++cursor_.position;
  }
  return *this;
}

Lookahead& Lookahead::before_any(std::string_view characters) {
  if (has_text() && characters.find(cursor_.peek()) == std::string_view::npos) result_ = Result::differs;
  return *this;
}

void Lookahead::hole(std::string_view kind, Pattern after) {
  const bool skips = kind == "skip";
  const auto at_stop = [&] {
    const char c = cursor_.peek();
    if (c == '\n') return true;
    if (skips) return after.starts_with(cursor_.rest().substr(0, after.size()));
    if (kind == "index") return !is_digit(c);
    if (kind == "key") return c == after[0] || (after[0] == '"' && c == '\'');
    return ends_word(c) || after.starts_with(c);
  };
  if (!skips) spaces();
  const size_t start = cursor_.position;
  for (; has_text() && !at_stop(); ++cursor_.position) {
    if (cursor_.position - start == kLongestHole) result_ = Result::differs;
  }
  if (!matched() || skips) return;

  const std::string_view held = trimmed(cursor_.text.substr(start, cursor_.position - start));
  if (held.empty()) result_ = Result::differs;
  if (kind == "name") name = held;
  if (kind == "id") id = held;
  if (kind == "index") index = held;
  if (kind == "key") key = held;
  if (kind == "string") is_string = held;
  if (kind == "type") is_string = held == "string" ? "true" : "false";
}

Lookahead& Lookahead::pattern(Pattern pattern) {
  pattern = trimmed(pattern);
  for (size_t i = 0; i < pattern.size() && matched(); ++i) {
    const char c = pattern[i];
    if (c == '{') {
      const size_t close = pattern.find('}', i);
      hole(pattern.substr(i + 1, close - i - 1), pattern.substr(close + 1));
      i = close;
    } else if (is_space(c)) {
      spaces();
    } else if (c == '"') {
      if (before_any("\"'").matched()) ++cursor_.position;
    } else {
      if (i > 0 && (c == '<' || c == '[')) spaces();
      character(c);
    }
  }
  return *this;
}

Pattern first_tag(Pattern pattern) { return trimmed(pattern.substr(0, pattern.find('>') + 1)); }

}  // namespace quire::dialects
