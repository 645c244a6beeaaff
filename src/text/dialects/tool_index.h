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

// Somewhere that a value stands in a tool's arguments. The numbers are indices of other places.
struct Place {
  Types types = kAnyType;
  std::map<std::string, size_t, std::less<>> members;
  size_t others = 0;
  size_t items = 0;

  size_t member(std::string_view key) const {
    const auto found = members.find(key);
    return found == members.end() ? others : found->second;
  }
  // Whether an element that holds an item is an array here, rather than an object with a member of that name.
  bool has_lists() const;
};

// The first place is that of a value of which nothing is known, and the second that of the arguments.
std::vector<Place> find_places(const Json& parameters);

struct ParameterTypes {
  static constexpr size_t kArguments = 1;

  std::map<std::string, Types, std::less<>> declared;
  Types others = kAnyType;
  std::vector<Place> places;  // Only where they were asked for.

  const Place& place(size_t index) const;
  Types of(std::string_view key) const {
    const auto found = declared.find(key);
    return found == declared.end() ? others : found->second;
  }
};

// By function name. Without `with_types` the entries are empty.
using ToolIndex = std::map<std::string, ParameterTypes, std::less<>>;
ToolIndex index_tools(const Json* tools, bool with_types, bool with_places = false);

}  // namespace quire::dialects
