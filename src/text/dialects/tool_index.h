#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace quire::dialects {

// A set of JSON types.
using Types = unsigned;
inline constexpr Types kString = 1, kNull = 2, kBoolean = 4, kInteger = 8, kFraction = 16, kArray = 32, kObject = 64;
inline constexpr Types kAnyType = 127;

// The types that `schema` allows, through references into `root` and through unions.
Types allowed_types(const Json& schema, const Json& root);

// What a "$ref" in `schema` points to inside `root`, or null.
const Json* follow_reference(const Json& schema, const Json& root);

struct Function {
  std::string_view name;
  const Json* parameters = nullptr;
};

// The functions among tools in OpenAI's chat shape.
std::vector<Function> list_functions(const Json& tools);

struct ParameterTypes {
  std::map<std::string, Types, std::less<>> declared;
  Types others = kAnyType;

  Types of(std::string_view key) const {
    const auto found = declared.find(key);
    return found == declared.end() ? others : found->second;
  }
};

// By function name. Without `with_types` the entries are empty.
using ToolIndex = std::map<std::string, ParameterTypes, std::less<>>;
ToolIndex index_tools(const Json* tools, bool with_types);

}  // namespace quire::dialects
