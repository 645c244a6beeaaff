#include "text/grammar/shape.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/formats.h"
#include "text/grammar/numbers.h"

namespace quire::grammar {
namespace {

using Draft = SchemaDocument::Draft;
using Holds = SchemaDocument::Holds;
using Test = Term::Test;

constexpr int kMaxDepth = 200;
constexpr size_t kMaxShapes = 1024;
constexpr int kMaxDivisor = 1000;
constexpr int64_t kMaxContains = 100;

constexpr std::array<std::string_view, 6> kTypeNames = {"null", "boolean", "number", "string", "array", "object"};
constexpr std::array kUnenforced = {"$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy"};

void append(Shapes& shapes, Shapes more) { std::ranges::move(more, std::back_inserter(shapes)); }

Shapes if_possible(Shape shape) {
  Shapes shapes;
  if (shape.is_possible()) shapes.push_back(std::move(shape));
  return shapes;
}

void narrow_to_structure(Shape& shape, const Json& value) {
  shape.size = shape.size & Count{static_cast<int64_t>(value.size()), static_cast<int64_t>(value.size())};
  size_t index = 0;
  for (const auto& [name, child] : value.items()) {
    if (value.is_object()) shape.member(name).required = true;
    add_term(value.is_object() ? shape.member(name).terms : shape.item(index++), {&child, Test::equal});
  }
}

}  // namespace

void add_term(Terms& terms, Term term) {
  if (std::ranges::find(terms, term) == terms.end()) terms.push_back(term);
}

JsonType type_of(const Json& value) {
  return static_cast<JsonType>(std::ranges::find(kTypeNames, value.type_name()) - kTypeNames.begin());
}

Terms& Shape::item(size_t index) {
  if (first_items.size() <= index) first_items.resize(index + 1, later_items);
  return first_items[index];
}

Shape::Member& Shape::member(const std::string& name) {
  const auto found = std::ranges::find(members, name, &Member::name);
  return found != members.end() ? *found : members.emplace_back(Member{.name = name});
}

const Shape::Member* Shape::find_member(const std::string& name) const {
  const auto found = std::ranges::find(members, name, &Member::name);
  return found != members.end() ? &*found : nullptr;
}

bool Shape::is_possible() const {
  return !texts.empty() && !size.empty() &&
         std::ranges::none_of(members, [](const Member& member) { return member.required && member.forbidden; });
}

Shapes ShapeFinder::shapes(const Terms& terms) {
  static const Shapes any_value = {{.type = JsonType::object},
                                   {.type = JsonType::array},
                                   {.type = JsonType::string},
                                   {.type = JsonType::number},
                                   {.type = JsonType::boolean, .texts = Automaton::one_of({"true", "false"})},
                                   {.type = JsonType::null, .texts = Automaton::one_of({"null"})}};
  Shapes unsettled = any_value;
  for (const Term term : terms) unsettled = apply_to_each(std::move(unsettled), term);
  Shapes found;
  for (Shape& shape : unsettled) append(found, settle_negations(std::move(shape)));
  // A schema that lists properties and forgets `type` means an object.
  if (std::ranges::any_of(found, [](const Shape& shape) { return !shape.type_named && !shape.members.empty(); })) {
    std::erase_if(found, [](const Shape& shape) { return !shape.type_named && shape.type != JsonType::object; });
  }
  return found;
}

// Negations come last: the more is known of a shape, the likelier it is to break a schema already.
Shapes ShapeFinder::settle_negations(Shape shape) {
  Shapes open;
  open.push_back(std::move(shape));
  Shapes settled;
  while (!open.empty() && settled.size() < kMaxShapesFromNegation) {
    Shape next = std::move(open.back());
    open.pop_back();
    if (next.negations.empty()) {
      settled.push_back(std::move(next));
      continue;
    }
    const Term negation = next.negations.front();
    next.negations.erase(next.negations.begin());
    Shapes ways = apply(std::move(next), negation);
    std::move(ways.rbegin(), ways.rend(), std::back_inserter(open));
  }
  return settled;
}

Shapes ShapeFinder::apply_to_each(Shapes shapes, Term term) {
  Shapes narrowed;
  for (Shape& shape : shapes) {
    if (term.test == Test::invalid) {
      add_term(shape.negations, term);
      narrowed.push_back(std::move(shape));
    } else {
      append(narrowed, apply(std::move(shape), term));
    }
    if (narrowed.size() > kMaxShapes) fail("its `anyOf`, `oneOf` and `if` make more than {} cases", kMaxShapes);
  }
  return narrowed;
}

Shapes ShapeFinder::apply(Shape shape, Term term) {
  document_.spend(1 + shape.members.size() + shape.first_items.size() + shape.texts.states().size());
  const Json& node = *term.node;
  if (term.test == Test::unequal) return differ(shape, {&node});
  if (term.test == Test::equal) return apply_enum(std::move(shape), {&node});
  if (node.is_boolean())
    return node.get<bool>() == (term.test == Test::valid) ? if_possible(std::move(shape)) : Shapes();
  if (!node.is_object()) document_.reject(node, node.type_name(), "stands where a schema must");
  if (++depth_ > kMaxDepth) document_.reject(node, "$ref", "leads back to itself, or nests too deeply");
  Shapes shapes = term.test == Test::valid ? apply_schema(std::move(shape), node) : violate(shape, node);
  --depth_;
  return shapes;
}

Shapes ShapeFinder::apply_schema(Shape shape, const Json& schema) {
  const Json* referenced = document_.referenced(schema);
  if (referenced != nullptr && document_.draft() < Draft::of_2019) return apply(std::move(shape), {referenced});
  for (const char* keyword : kUnenforced) {
    if (find_member(schema, keyword)) document_.reject(schema, keyword, "is not enforced");
  }

  const TypeMatch match = match_type(schema, shape.type);
  if (match == TypeMatch::no) return {};
  if (match == TypeMatch::integers) shape.texts = shape.texts & integers();
  if (find_member(schema, "type")) shape.type_named = true;
  shape.size = shape.size & size_limits(schema, shape.type);
  const size_t first_object_schema = shape.object_schemas.size();
  if (shape.type == JsonType::number) narrow_number(shape, schema);
  if (shape.type == JsonType::string) narrow_string(shape, schema);
  if (shape.type == JsonType::array) narrow_array(shape, schema);
  if (shape.type == JsonType::object) narrow_object(shape, schema);

  Shapes shapes = find_member(schema, "enum") ? apply_enum(std::move(shape), document_.list(schema, "enum"))
                                              : if_possible(std::move(shape));
  if (const auto constant = schema.find("const"); constant != schema.end()) {
    shapes = apply_to_each(std::move(shapes), {&*constant, Test::equal});
  }
  if (referenced != nullptr) shapes = apply_to_each(std::move(shapes), {referenced});
  shapes = apply_combinators(std::move(shapes), schema);
  if (const Json* rest = document_.find(schema, "unevaluatedProperties", Holds::schema)) {
    for (Shape& each : shapes) each.unevaluated.push_back({rest, first_object_schema, each.object_schemas.size()});
  }
  return shapes;
}

Shapes ShapeFinder::apply_combinators(Shapes shapes, const Json& schema) {
  if (shapes.empty()) return shapes;
  for (const Json* part : document_.list(schema, "allOf")) shapes = apply_to_each(std::move(shapes), {part});
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    if (!find_member(schema, keyword)) continue;
    const std::vector<const Json*> options = document_.list(schema, keyword);
    Shapes chosen;
    for (const Json* option : options) {
      Shapes matching = apply_to_each(shapes, {option});
      for (const Json* other : options) {
        if (keyword != "oneOf" || other == option) continue;
        document_.spend(matching.size());
        document_.narrowed.emplace(keyword);
        matching = apply_to_each(std::move(matching), {other, Test::invalid});
      }
      append(chosen, std::move(matching));
      if (chosen.size() > kMaxShapes)
        document_.reject(schema, keyword, fmt::format("makes more than {} cases", kMaxShapes));
    }
    shapes = std::move(chosen);
  }
  if (const Json* unwanted = document_.find(schema, "not", Holds::schema)) {
    document_.narrowed.emplace("not");
    shapes = apply_to_each(std::move(shapes), {unwanted, Test::invalid});
  }
  if (const Json* condition = document_.find(schema, "if", Holds::schema)) {
    document_.narrowed.emplace("if");
    Shapes cases;
    for (const auto& [keyword, test] : {std::pair("then", Test::valid), std::pair("else", Test::invalid)}) {
      Shapes branch = apply_to_each(shapes, {condition, test});
      const Json* consequence = document_.find(schema, keyword, Holds::schema);
      append(cases, consequence ? apply_to_each(std::move(branch), {consequence}) : std::move(branch));
    }
    shapes = std::move(cases);
  }
  for (const std::string_view keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    shapes = apply_dependencies(std::move(shapes), schema, keyword);
  }
  return shapes;
}

Shapes ShapeFinder::apply_dependencies(Shapes shapes, const Json& schema, std::string_view keyword) {
  const Json* dependencies = document_.find(schema, keyword, Holds::map);
  if (dependencies == nullptr || shapes.empty() || shapes[0].type != JsonType::object) return shapes;
  for (const auto& [name, consequence] : dependencies->items()) {
    Shapes cases;
    for (Shape& without : shapes) {
      Shape with = without;
      with.member(name).required = true;
      without.member(name).forbidden = true;
      append(cases, if_possible(std::move(without)));
      if (!consequence.is_array()) {
        append(cases, apply(std::move(with), {&consequence}));
        continue;
      }
      for (const std::string& needed : document_.names(schema, keyword, consequence))
        with.member(needed).required = true;
      append(cases, if_possible(std::move(with)));
    }
    if (cases.size() > kMaxShapes)
      document_.reject(schema, keyword, fmt::format("makes more than {} cases", kMaxShapes));
    shapes = std::move(cases);
  }
  return shapes;
}

Shapes ShapeFinder::apply_enum(Shape shape, const std::vector<const Json*>& values) {
  document_.spend(values.size());
  shape.type_named = shape.listed = true;
  Shapes shapes;
  std::vector<std::string> scalars;
  for (const Json* value : values) {
    if (type_of(*value) != shape.type) continue;
    if (value->is_structured()) {
      Shape exact = shape;
      narrow_to_structure(exact, *value);
      append(shapes, if_possible(std::move(exact)));
    } else {
      scalars.push_back(scalar_text(*value));
    }
  }
  if (scalars.empty()) return shapes;
  shape.texts = shape.texts & Automaton::one_of(scalars);
  return if_possible(std::move(shape));
}

void ShapeFinder::narrow_number(Shape& shape, const Json& schema) {
  for (const Bound& bound : bounds(schema)) {
    shape.texts =
        shape.texts & numbers_beyond(*bound.value, bound.is_lower ? Side::above : Side::below, bound.inclusive);
  }
  if (const Json* multiple = document_.find(schema, "multipleOf", Holds::number)) {
    // Validators divide in floating point, where 0.07 is no multiple of 0.01.
    const auto divisor = multiple->get<double>();
    if (divisor < 1 || divisor > kMaxDivisor || divisor != std::floor(divisor)) {
      document_.reject(schema, "multipleOf",
                       fmt::format("is enforced only for whole numbers from 1 to {}", kMaxDivisor));
    }
    shape.texts = shape.texts & multiples_of(static_cast<int>(divisor));
  }
}

void ShapeFinder::narrow_string(Shape& shape, const Json& schema) {
  if (const Json* pattern = document_.find(schema, "pattern", Holds::text)) {
    shape.texts = shape.texts & document_.matching(schema, "pattern", *pattern, Reading::surely_matches);
  }
  const Json* format = document_.find(schema, "format", Holds::text);
  if (format == nullptr) return;
  const auto& name = format->get_ref<const std::string&>();
  if (name == "regex") document_.reject(schema, "format", "is \"regex\", which is not enforced");
  // No label is then too long.
  if (name == "hostname" || name == "idn-hostname") shape.size = shape.size & Count{0, 63};
  if (const std::optional<std::string> regex = format_regex(name)) {
    document_.narrowed.emplace("format");
    shape.texts =
        shape.texts & document_.matching(schema, "format", *regex, Reading::surely_matches, Anchoring::whole_text);
  }
}

void ShapeFinder::narrow_array(Shape& shape, const Json& schema) {
  auto [first, later] = tuple(schema);
  if (later == nullptr) later = document_.find(schema, "unevaluatedItems", Holds::schema);
  for (size_t i = 0; i < first.size(); ++i) add_term(shape.item(i), {first[i]});
  if (later != nullptr) {
    // Before `prefixItems` existed, `items` beside it applied to every item.
    const bool to_all = document_.draft() < Draft::of_2020 && find_member(schema, "prefixItems");
    for (size_t i = to_all ? 0 : first.size(); i < shape.first_items.size(); ++i) add_term(shape.item(i), {later});
    add_term(shape.later_items, {later});
  }
  if (const Json* unique = find_member(schema, "uniqueItems"); unique && *unique != false) shape.unique_items = &schema;
  if (const Json* wanted = document_.find(schema, "contains", Holds::schema)) {
    const Count count = document_.count(schema, "minContains", "maxContains");
    if (count.most != Count::kUnbounded) document_.reject(schema, "maxContains", "is not enforced");
    if (count.least > kMaxContains) document_.reject(schema, "minContains", fmt::format("is over {}", kMaxContains));
    const int64_t least = std::max<int64_t>(count.least, 1);
    document_.narrowed.emplace("contains");
    shape.size = shape.size & Count{.least = least};
    for (int64_t i = 0; i < least; ++i) add_term(shape.item(i), {wanted});
  }
}

void ShapeFinder::narrow_object(Shape& shape, const Json& schema) {
  shape.object_schemas.push_back(&schema);
  if (const Json* properties = document_.find(schema, "properties", Holds::map)) {
    document_.spend(properties->size() * (1 + properties->size() / 64));
    for (const auto& [name, value] : properties->items()) add_term(shape.member(name).terms, {&value});
  }
  if (const Json* required = find_member(schema, "required")) {
    document_.spend(required->size() * (1 + required->size() / 64));
    for (const std::string& name : document_.names(schema, "required", *required)) shape.member(name).required = true;
  }
}

bool ShapeFinder::covers(const Json& schema, const std::string& name, Reading reading) {
  const Json* properties = document_.find(schema, "properties", Holds::map);
  if (properties != nullptr && properties->contains(name)) return true;
  const Json* patterns = document_.find(schema, "patternProperties", Holds::map);
  if (patterns == nullptr) return false;
  for (const auto& entry : patterns->items()) {
    if (document_.matching(schema, "patternProperties", entry.key(), reading).matches(name)) return true;
  }
  return false;
}

ShapeFinder::TypeMatch ShapeFinder::match_type(const Json& schema, JsonType type) const {
  const Json* types = find_member(schema, "type");
  if (types == nullptr) return TypeMatch::yes;
  TypeMatch match = TypeMatch::no;
  for (const std::string& name : document_.names(schema, "type", types->is_array() ? *types : Json::array({*types}))) {
    if (name != "integer" && std::ranges::find(kTypeNames, name) == kTypeNames.end()) {
      document_.reject(schema, "type", fmt::format("names \"{}\", which is no JSON type", name));
    }
    if (name == "integer" && type == JsonType::number) match = std::max(match, TypeMatch::integers);
    if (name == kTypeNames[static_cast<size_t>(type)]) match = TypeMatch::yes;
  }
  return match;
}

std::vector<ShapeFinder::Bound> ShapeFinder::bounds(const Json& schema) const {
  std::vector<Bound> found;
  for (const bool is_lower : {true, false}) {
    const std::string_view exclusive_keyword = is_lower ? "exclusiveMinimum" : "exclusiveMaximum";
    const Json* exclusive = find_member(schema, exclusive_keyword);
    // In draft 4 it is a flag on the other bound.
    const bool is_flag = exclusive != nullptr && exclusive->is_boolean();
    if (const Json* value = document_.find(schema, is_lower ? "minimum" : "maximum", Holds::number)) {
      found.push_back({value, is_lower, !is_flag || !exclusive->get<bool>()});
    }
    if (exclusive && !is_flag)
      found.push_back({document_.find(schema, exclusive_keyword, Holds::number), is_lower, false});
  }
  return found;
}

ShapeFinder::Tuple ShapeFinder::tuple(const Json& schema) const {
  if (const Json* items = find_member(schema, "items"); items != nullptr && items->is_array()) {
    if (find_member(schema, "prefixItems")) document_.reject(schema, "items", "must be a schema beside `prefixItems`");
    return {document_.list(schema, "items"), document_.find(schema, "additionalItems", Holds::schema)};
  }
  return {document_.list(schema, "prefixItems"), document_.find(schema, "items", Holds::schema)};
}

Count ShapeFinder::size_limits(const Json& schema, JsonType type) const {
  if (type == JsonType::string) return document_.count(schema, "minLength", "maxLength");
  if (type == JsonType::array) return document_.count(schema, "minItems", "maxItems");
  if (type == JsonType::object) return document_.count(schema, "minProperties", "maxProperties");
  return {};
}

std::string scalar_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_number() ? plain_decimal(value) : dump_json(value);
}

}  // namespace quire::grammar
