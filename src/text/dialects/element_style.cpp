#include "text/dialects/element_style.h"

#include "base/error.h"
#include "base/json.h"
#include "text/dialects/readers/cursor.h"
#include "text/dialects/tool_index.h"

namespace quire::dialects {
namespace {

// A regex for the texts that are read as scalars of `types`.
std::string scalar_spellings(Types types) {
  std::string regex;
  const auto add = [&](Types type, std::string_view option) {
    if ((types & type) != 0) regex.append(regex.empty() ? "" : "|").append(option);
  };
  add(kNull, "null");
  add(kBoolean, "true|false");
  add(kInteger, "-?(0|[1-9][0-9]*)");
  add(kFraction, R"(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?)");
  return regex;
}

Json element_of(const Place& place) {
  Json element = {{"members", place.members}, {"others", place.others}, {"items", place.items}};
  element["not_text"] = scalar_spellings(place.types);
  element["types"] = Json::array();
  const std::pair<Types, const char*> names[] = {{kString, "string"},
                                                 {kNull, "null"},
                                                 {kBoolean, "boolean"},
                                                 {kInteger | kFraction, "number"},
                                                 {place.has_lists() ? kArray : 0, "array"},
                                                 {kObject, "object"}};
  for (const auto& [type, name] : names) {
    if ((place.types & type) != 0) element["types"].push_back(name);
  }
  element["empty"] = (place.types & kString) != 0 ? "string" : (place.types & kArray) != 0 ? "array" : "object";
  return element;
}

}  // namespace

Json element_style(const ToolDialect& dialect, std::string_view tool, const Json& schema) {
  Json style = {{"marker", dialect.marker}, {"elements", Json::array()}};
  for (const Place& place : find_places(schema)) {
    for (const auto& [name, index] : place.members) {
      const std::string tag = name + '>';
      const Lookahead read = Lookahead({.text = tag, .ended = true}).pattern("{key}>");
      if (!read.matched() || read.key != name || name.starts_with('/')) {
        fail("tool '{}' cannot be enforced: the {} format cannot write the name '{}'", tool, dialect.names[0], name);
      }
    }
    style["elements"].push_back(element_of(place));
  }
  return style;
}

}  // namespace quire::dialects
