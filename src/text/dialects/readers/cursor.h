#pragma once

#include <cstddef>
#include <string_view>

#include "text/dialects/records.h"

namespace quire::dialects {

inline constexpr std::string_view kSpaces = " \t\r\n";
inline constexpr std::string_view kAlphanumeric = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

inline bool is_space(char c) { return kSpaces.find(c) != std::string_view::npos; }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_alphanumeric(char c) { return kAlphanumeric.find(c) != std::string_view::npos; }
std::string_view trimmed(std::string_view text);

// A place in a reply that may still grow. The text is whole UTF-8 characters.
struct Cursor {
  std::string_view text;
  size_t position = 0;
  bool ended = false;

  std::string_view rest() const { return text.substr(position); }
  bool at_end() const { return position == text.size(); }
  char peek() const { return text[position]; }
  std::string_view take(size_t size);
  std::string_view take_character();
  // The text before the first of `stops`, or all of it.
  std::string_view take_until(std::string_view stops);
  void skip_spaces();
};

enum class Progress { more, done, broken };

// A look ahead from a cursor. Each step does nothing once an earlier one has failed or run out of text. Holes and runs
// of whitespace are bounded, so looking again when more text comes keeps the whole parse linear.
class Lookahead {
 public:
  explicit Lookahead(const Cursor& cursor) : cursor_(cursor) {}

  Lookahead& literal(std::string_view text);
  Lookahead& pattern(Pattern pattern);
  Lookahead& spaces();
  // Requires one of `characters` next, and does not pass it.
  Lookahead& before_any(std::string_view characters);

  bool matched() const { return result_ == Result::matched; }
  // The text ran out while it still matched.
  bool ran_out() const { return result_ == Result::ran_out; }
  // Only more text can decide.
  bool waits() const { return ran_out() && !cursor_.ended; }
  size_t position() const { return cursor_.position; }

  // What the holes held.
  std::string_view name, id, index, key, is_string;

 private:
  enum class Result { matched, differs, ran_out };

  bool has_text();
  void character(char expected);
  void hole(std::string_view kind, Pattern after);

  Cursor cursor_;
  Result result_ = Result::matched;
};

// A pattern up to the end of its first tag.
Pattern first_tag(Pattern pattern);

}  // namespace quire::dialects
