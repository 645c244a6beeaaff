#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/dialects/readers/cursor.h"
#include "text/dialects/tool_index.h"

namespace quire::dialects {

// Appends `text` as it stands inside a JSON string.
void append_escaped(std::string& out, std::string_view text);

// The JSON string for `text`.
std::string json_string(std::string_view text);

// Turns one value into JSON as it arrives. It may be JSON, a Python literal, or Gemma's notation.
class LiteralReader {
 public:
  struct Options {
    std::string_view quote;  // See ToolDialect::quote.
    // Some templates quote numbers too, so these decide which of the outer object's quoted values are text.
    const ParameterTypes* types = nullptr;
    bool keywords = false;  // The value is a call's keyword arguments, after the '('.
    bool unquote = false;   // If the value is a string, write its text and not JSON.
  };

  LiteralReader() = default;
  explicit LiteralReader(Options options) : options_(options) {}

  // Stops after the value, or before what cannot continue it. It never asks for more of an ended text.
  Progress read(Cursor& cursor, std::string& out);

 private:
  enum class State { value, key, colon, comma, string, word, done };
  struct Level {
    char close = 0;
    bool is_object = false;
    bool is_empty = true;
  };
  // Nothing where reading goes on.
  using Step = std::optional<Progress>;

  Step step(Cursor& cursor, std::string& out);
  Step start_item(Cursor& cursor, std::string& out);
  Step open(char close, bool is_object, std::string& out);
  Step continue_string(Cursor& cursor, std::string& out);
  Step read_escape(Cursor& cursor, std::string& out);
  Step continue_word(Cursor& cursor, std::string& out);
  void write(std::string& out, std::string_view text);
  void end_item();
  bool writes_json() const { return !holds_string_ && (!options_.unquote || !levels_.empty()); }

  Options options_;
  State state_ = State::value;
  std::vector<Level> levels_;
  bool in_key_ = false;
  std::string_view closing_quote_;
  std::string word_;  // The bare word being read, the last key, or the string being held.
  bool holds_string_ = false;
};

// The JSON for `text`, if it is one literal and nothing else.
std::optional<std::string> literal_to_json(std::string_view text);

}  // namespace quire::dialects
