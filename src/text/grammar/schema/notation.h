#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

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

  // Somewhere that a value stands, where every member and item is an element: `<a><item>1</item></a>`. Elements do not
  // show their types, so this says how the reader decides. The numbers are indices of other places.
  struct Element {
    std::set<std::string> types;  // Those that can be written.
    std::string not_text;         // A regex for the texts that would be read as another type.
    std::string empty;            // The type of an element with nothing in it.
    std::map<std::string, int> members;
    int others = 0;
    int items = 0;
  };
  static constexpr int kOutermostElement = 1;

  std::string quote = "\"";       // Any other quote goes with no escapes or blanks, and with keys bare and sorted.
  bool json_words = true;         // true, false and null.
  bool python_words = false;      // True, False and None.
  bool bare = false;              // The value is a string, with no quotes.
  std::optional<List> list;       // The value is an object, written so. What is inside its values is as above.
  std::vector<Element> elements;  // If there are any, `list` holds the markers of every object's and array's tags.

  // From a `style`: a name, or an object with the fields above.
  static Notation of(const Json& style);

  bool has_escapes() const { return quote == "\""; }
  // All its markers, which may be special tokens.
  std::string markers() const;
};

}  // namespace quire::grammar
