#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/grammar/automaton.h"

namespace quire::grammar {

// How a value is written: as JSON, or as some model writes the arguments of a tool.
struct ValueStyle {
  std::string_view name;
  std::string_view quote = "\"";  // Any other quote goes with no escapes, and keys with no quotes.
  bool python_words = false;      // True, False and None.
  bool bare = false;              // The value is a string, with no quotes.
  // Where set, the value is an object whose members stand between these tags, with strings bare and the rest in JSON.
  std::string_view before_key;
  std::string_view before_value;
  std::string_view after_value;
};

// Fails on an unknown name.
const ValueStyle& value_style(std::string_view name);

struct SchemaOptions {
  const ValueStyle* style = &value_style("json");
  std::optional<Automaton> whitespace;  // Each run of it. Unset: one space after each ':' and ',', and no other.
  bool allow_additional_properties = true;
  std::vector<std::string> excludes;  // No string contains one of these.
};

// EBNF for values that are valid under `schema`, though not always for all of them. Fails, naming the keyword, on one
// that would not be enforced.
std::string schema_to_ebnf(const Json& schema, const SchemaOptions& options);

}  // namespace quire::grammar
