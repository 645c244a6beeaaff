#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace quire::grammar {

// How a value is written: as JSON, or as some model writes the arguments of a tool.
struct Notation {
  static constexpr std::string_view kTypeHole = "{type}";

  // An object with no braces, such as `a=1, b=2` or `<parameter=a>1</parameter>`.
  struct List {
    enum class Newlines { none, around_values, anywhere };

    std::string before_key;
    std::string before_value;  // A kTypeHole in it stands for the name of the value's type.
    // Where set, a string is bare text, and this stands before it. Both start with the same character.
    std::string before_text;
    std::string after_value;
    std::string separator;
    Newlines newlines = Newlines::none;
    bool cdata = false;  // A value with '<' or '&' in it is a CDATA section.
    // A regex for the bare texts that would be read as another type, by key and for any other key. Where there are
    // some, a string may also have JSON's quotes.
    std::map<std::string, std::string> not_text;
    std::string others_not_text;
  };

  std::string quote = "\"";   // Any other quote goes with no escapes or blanks, and with keys bare and sorted.
  bool json_words = true;     // true, false and null.
  bool python_words = false;  // True, False and None.
  bool bare = false;          // The value is a string, with no quotes.
  std::optional<List> list;   // The value is an object, written so. What is inside its values is as above.

  // From a `style`: a name, or an object with the fields above.
  static Notation of(const Json& style);

  bool has_escapes() const { return quote == "\""; }
  // All its markers, which may be special tokens.
  std::string markers() const;
};

}  // namespace quire::grammar
