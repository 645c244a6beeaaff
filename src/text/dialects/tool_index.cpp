#include "text/dialects/tool_index.h"

#include <set>

#include "base/json.h"
#include "text/dialects/records.h"

namespace quire::dialects {
namespace {

Types named_type(const Json& name) {
  static const std::map<std::string_view, Types> kTypes = {
      {"string", kString}, {"null", kNull},     {"boolean", kBoolean},           {"integer", kInteger},
      {"array", kArray},   {"object", kObject}, {"number", kInteger | kFraction}};
  const auto found = name.is_string() ? kTypes.find(name.get_ref<const std::string&>()) : kTypes.end();
  return found == kTypes.end() ? kAnyType : found->second;
}

Types type_of(const Json& value) { return value.is_number() ? kInteger | kFraction : named_type(value.type_name()); }

const Json* find_list(const Json& schema, std::string_view key) {
  const Json* member = find_member(schema, key);
  return member != nullptr && member->is_array() ? member : nullptr;
}

// Each schema is visited once, so references that loop or fan out cost no more than the schema's size.
class SchemaWalk {
 public:
  explicit SchemaWalk(const Json& root) : root_(root) {}

  Types types(const Json& schema, int depth = 0) {
    if (!schema.is_object() || depth > kMaxJsonDepth) return kAnyType;
    const auto [entry, is_new] = types_.emplace(&schema, kAnyType);
    if (!is_new) return entry->second;

    Types allowed = kAnyType;
    const auto narrow = [&](const Json* options, const auto& types_of) {
      if (options == nullptr) return;
      Types any = 0;
      for (const Json& option : *options) any |= types_of(option);
      allowed &= any;
    };
    const auto below = [&](const Json& part) { return types(part, depth + 1); };
    narrow(find_member(schema, "type"), named_type);  // Iterating over a string gives the string.
    if (schema.contains("nullable") && schema["nullable"] == true) allowed |= kNull;
    narrow(find_list(schema, "enum"), type_of);
    narrow(find_list(schema, "anyOf"), below);
    narrow(find_list(schema, "oneOf"), below);
    if (schema.contains("const")) allowed &= type_of(schema["const"]);
    if (const Json* parts = find_list(schema, "allOf")) {
      for (const Json& part : *parts) allowed &= below(part);
    }
    if (const Json* target = follow_reference(schema, root_)) allowed &= below(*target);
    return entry->second = allowed;
  }

  void collect(const Json& schema, ParameterTypes& found, int depth = 0) {
    if (depth > kMaxJsonDepth || !collected_.insert(&schema).second) return;
    if (const Json* properties = find_member(schema, "properties"); properties != nullptr && properties->is_object()) {
      for (const auto& [key, property] : properties->items()) found.declared[key] |= types(property);
    }
    if (const Json* others = find_member(schema, "additionalProperties")) found.others = types(*others);
    if (const Json* target = follow_reference(schema, root_)) collect(*target, found, depth + 1);
    for (const std::string_view keyword : {"anyOf", "oneOf", "allOf"}) {
      if (const Json* parts = find_list(schema, keyword)) {
        for (const Json& part : *parts) collect(part, found, depth + 1);
      }
    }
  }

 private:
  const Json& root_;
  std::map<const Json*, Types> types_;
  std::set<const Json*> collected_;
};

// A place stands for all the schemas that may apply there, so a recursive schema has finitely many.
class PlaceFinder {
 public:
  explicit PlaceFinder(const Json& root) : root_(root), walk_(root) {}

  std::vector<Place> run() && {
    place_of({&root_});
    for (size_t index = 1; index < schemas_.size() && work_ < kMostWork; ++index) describe(index);
    places_[ParameterTypes::kArguments].types = kObject;
    return std::move(places_);
  }

 private:
  using Schemas = std::set<const Json*>;
  static constexpr size_t kMostWork = 100'000;  // Places that are reached after so many schemas may hold anything.

  size_t place_of(const Schemas& schemas) {
    if (schemas.empty()) return 0;
    const auto [entry, is_new] = indices_.try_emplace(schemas, places_.size());
    if (is_new) {
      places_.emplace_back();
      schemas_.push_back(&entry->first);
    }
    return entry->second;
  }

  // With all that they refer to or combine.
  std::vector<const Json*> parts_of(const Schemas& schemas) {
    std::vector<const Json*> parts(schemas.begin(), schemas.end());
    Schemas seen = schemas;
    const auto add = [&](const Json* part) {
      if (part != nullptr && seen.insert(part).second) parts.push_back(part);
    };
    for (size_t done = 0; done < parts.size();) {
      const Json& part = *parts[done++];
      add(follow_reference(part, root_));
      for (const std::string_view keyword : {"anyOf", "oneOf", "allOf"}) {
        const Json* options = find_list(part, keyword);
        for (size_t i = 0; options != nullptr && i < options->size(); ++i) add(&(*options)[i]);
      }
    }
    work_ += parts.size();
    return parts;
  }

  void describe(size_t index) {
    Place place{.types = 0};
    for (const Json* schema : *schemas_[index]) place.types |= walk_.types(*schema);
    std::map<std::string, Schemas> members;
    Schemas others;
    Schemas items;
    for (const Json* part : parts_of(*schemas_[index])) {
      for (const auto& [keyword, found] : {std::pair("additionalProperties", &others), {"items", &items}}) {
        if (const Json* own = find_member(*part, keyword); own != nullptr && own->is_object()) found->insert(own);
      }
      for (const auto& [key, own] : entries_of(*part, "properties").items()) members[key].insert(&own);
      for (const Json& own : entries_of(*part, "patternProperties")) others.insert(&own);
      for (const Json& own : entries_of(*part, "prefixItems")) items.insert(&own);
      for (const Json& name : entries_of(*part, "required")) {
        if (name.is_string()) members.try_emplace(name.get<std::string>());
      }
    }
    for (const auto& [key, own] : members) place.members[key] = place_of(own.empty() ? others : own);
    place.others = place_of(others);
    place.items = place_of(items);
    work_ += members.size() + others.size() + items.size();
    places_[index] = std::move(place);
  }

  static const Json& entries_of(const Json& schema, std::string_view keyword) {
    static const Json none = Json::array();
    const Json* entries = find_member(schema, keyword);
    return entries != nullptr && entries->is_structured() ? *entries : none;
  }

  const Json& root_;
  SchemaWalk walk_;
  std::map<Schemas, size_t> indices_;
  std::vector<const Schemas*> schemas_ = {nullptr};
  std::vector<Place> places_ = {Place{}};
  size_t work_ = 0;
};

}  // namespace

bool Place::has_lists() const {
  return (types & kArray) != 0 && ((types & kObject) == 0 || !members.contains(kItemName));
}

std::vector<Place> find_places(const Json& parameters) { return PlaceFinder(parameters).run(); }

const Place& ParameterTypes::place(size_t index) const {
  static const Place unknown;
  return index < places.size() ? places[index] : unknown;
}

Types allowed_types(const Json& schema, const Json& root) { return SchemaWalk(root).types(schema); }

const Json* follow_reference(const Json& schema, const Json& root) {
  const Json* reference = find_member(schema, "$ref");
  if (reference == nullptr || !reference->is_string()) return nullptr;
  const auto& uri = reference->get_ref<const std::string&>();
  if (!uri.starts_with('#')) return nullptr;
  try {
    return &root.at(Json::json_pointer(uri.substr(1)));
  } catch (const Json::exception&) {
    return nullptr;  // A tool that is not forced needs no valid schema.
  }
}

std::vector<Function> list_functions(const Json& tools) {
  std::vector<Function> functions;
  for (const Json& tool : tools) {
    const Json* function = find_member(tool, "function");
    const Json* name = function != nullptr ? find_member(*function, "name") : nullptr;
    if (name != nullptr && name->is_string()) {
      functions.push_back({name->get_ref<const std::string&>(), find_member(*function, "parameters")});
    }
  }
  return functions;
}

ToolIndex index_tools(const Json* tools, bool with_types, bool with_places) {
  ToolIndex index;
  if (tools == nullptr) return index;
  for (const auto& [name, parameters] : list_functions(*tools)) {
    ParameterTypes& types = index[std::string(name)];
    if (with_types && parameters != nullptr) SchemaWalk(*parameters).collect(*parameters, types);
    if (with_places && parameters != nullptr) types.places = find_places(*parameters);
  }
  return index;
}

}  // namespace quire::dialects
