// The values of a shape that break a schema. One broken keyword is enough, so a keyword that is hard to break for
// certain, or that the schema's draft may ignore, is simply not used.
#include "base/json.h"
#include "text/grammar/numbers.h"
#include "text/grammar/shape.h"

namespace quire::grammar {
namespace {

using Draft = SchemaDocument::Draft;
using Holds = SchemaDocument::Holds;
using Test = Term::Test;

constexpr int kMaxProbeDepth = 2;

}  // namespace

// The ways in which `shape` can break a schema.
struct ShapeFinder::Failures {
  const Shape& shape;
  Shapes ways;
  bool certain = false;  // `ways` is one shape that gives up no value, so no other is needed.

  void add(Shape way, bool gives_up_nothing = false) {
    if (certain || !way.is_possible()) return;
    if (gives_up_nothing) ways.clear();
    certain = gives_up_nothing;
    ways.push_back(std::move(way));
  }

  void add(Shapes more) {
    for (Shape& way : more) {
      const bool gives_up_nothing = more.size() == 1 && is_unchanged(way);
      add(std::move(way), gives_up_nothing);
    }
  }

  void add_texts(const Automaton& breaking) {
    if (certain) return;
    Shape way = shape;
    way.texts = shape.texts & breaking;
    add(std::move(way), (shape.texts - breaking).empty());
  }

  void add_sizes_outside(Count allowed) {
    const auto add_size = [&](Count size) {
      Shape way = shape;
      way.size = shape.size & size;
      add(std::move(way), (shape.size & size) == shape.size);
    };
    if (allowed.least > 0) add_size({0, allowed.least - 1});
    if (allowed.most != Count::kUnbounded) add_size({.least = allowed.most + 1});
  }

  // Only a guide to which ways to keep, so it need not be exact.
  bool is_unchanged(const Shape& way) const {
    const auto changes = [&](const Shape::Member& member) {
      const Shape::Member* before = shape.find_member(member.name);
      return before ? member.required != before->required || member.forbidden != before->forbidden ||
                          member.terms != before->terms
                    : !member.forbidden;
    };
    return way.size == shape.size && way.first_items == shape.first_items && way.later_items == shape.later_items &&
           way.negations == shape.negations && way.object_schemas == shape.object_schemas &&
           std::ranges::none_of(way.members, changes) && (shape.texts - way.texts).empty();
  }
};

Shapes ShapeFinder::violate(const Shape& shape, const Json& schema) {
  const Json* referenced = document_.referenced(schema);
  if (referenced != nullptr && document_.draft() < Draft::of_2019) return apply(shape, {referenced, Test::invalid});
  const TypeMatch match = match_type(schema, shape.type);
  if (match == TypeMatch::no) return {shape};

  Failures failures{shape};
  if (match == TypeMatch::integers) failures.add_texts(non_integers());
  if (find_member(schema, "enum")) failures.add(differ(shape, document_.list(schema, "enum")));
  if (const auto constant = schema.find("const"); constant != schema.end() && document_.draft() >= Draft::six) {
    failures.add(differ(shape, {&*constant}));
  }
  failures.add_sizes_outside(size_limits(schema, shape.type));
  if (shape.type == JsonType::array) {
    violate_array(schema, failures);
  } else if (shape.type == JsonType::object) {
    violate_object(schema, failures);
  } else {
    violate_scalar(schema, failures);
  }
  if (referenced != nullptr && !failures.certain) failures.add(apply(shape, {referenced, Test::invalid}));
  if (!failures.certain) violate_combinators(schema, failures);
  return std::move(failures.ways);
}

Shapes ShapeFinder::differ(const Shape& shape, const std::vector<const Json*>& values) {
  Shape different = shape;
  std::vector<std::string> scalars;
  Count sizes{.least = Count::kUnbounded, .most = 0};
  for (const Json* value : values) {
    if (type_of(*value) != shape.type) continue;
    document_.spend(shape.type == JsonType::number ? 100 + different.texts.states().size() : 1);
    if (value->is_number()) {
      different.texts =
          different.texts & (numbers_beyond(*value, Side::below, false) | numbers_beyond(*value, Side::above, false));
    } else if (value->is_structured()) {
      const auto size = static_cast<int64_t>(value->size());
      sizes = {std::min(sizes.least, size), std::max(sizes.most, size)};
    } else {
      scalars.push_back(scalar_text(*value));
    }
  }
  different.texts = different.texts - Automaton::one_of(scalars);
  Failures failures{shape};
  if (sizes.empty()) {
    failures.add(std::move(different));
  } else {
    failures.add_sizes_outside(sizes);
  }
  return std::move(failures.ways);
}

void ShapeFinder::violate_scalar(const Json& schema, Failures& failures) {
  if (failures.shape.type == JsonType::string) {
    if (const Json* pattern = document_.find(schema, "pattern", Holds::text)) {
      failures.add_texts(Automaton::any_text() -
                         document_.matching(schema, "pattern", *pattern, Reading::possibly_matches));
    }
  } else if (failures.shape.type == JsonType::number) {
    for (const Bound& bound : bounds(schema)) {
      failures.add_texts(numbers_beyond(*bound.value, bound.is_lower ? Side::below : Side::above, !bound.inclusive));
    }
  }
}

void ShapeFinder::violate_array(const Json& schema, Failures& failures) {
  if (document_.draft() < Draft::of_2020 && find_member(schema, "prefixItems")) return;
  auto [schemas, later] = tuple(schema);
  if (later != nullptr) schemas.push_back(later);
  for (size_t i = 0; i < schemas.size() && !failures.certain; ++i) {
    Shape way = failures.shape;
    const bool certain = way.size.least > static_cast<int64_t>(i) && excludes(way.item(i), *schemas[i]);
    way.size = way.size & Count{.least = static_cast<int64_t>(i) + 1};
    add_term(way.item(i), {schemas[i], Test::invalid});
    failures.add(std::move(way), certain);
  }
}

void ShapeFinder::violate_object(const Json& schema, Failures& failures) {
  const Shape& shape = failures.shape;
  if (const Json* required = find_member(schema, "required")) {
    for (const std::string& name : document_.names(schema, "required", *required)) {
      const Shape::Member* member = shape.find_member(name);
      document_.spend(shape.members.size());
      Shape way = shape;
      way.member(name).forbidden = true;
      failures.add(std::move(way), member == nullptr || member->forbidden);
    }
  }
  const auto break_member = [&](const std::string& name, const Json& member_schema) {
    if (failures.certain) return;
    document_.spend(shape.members.size());
    Shape way = shape;
    Shape::Member& member = way.member(name);
    const bool certain = member.required && excludes(member.terms, member_schema);
    member.required = true;
    add_term(member.terms, {&member_schema, Test::invalid});
    // A way whose member can have no value would only crowd out the others.
    if (certain || probe_depth_ > 0 || has_values(member.terms)) failures.add(std::move(way), certain);
  };
  if (const Json* additional = document_.find(schema, "additionalProperties", Holds::schema)) {
    for (const Shape::Member& member : shape.members) {
      if (!covers(schema, member.name, Reading::possibly_matches)) break_member(member.name, *additional);
    }
  }
  if (const Json* properties = document_.find(schema, "properties", Holds::map)) {
    for (const auto& [name, member_schema] : properties->items()) break_member(name, member_schema);
  }
}

void ShapeFinder::violate_combinators(const Json& schema, Failures& failures) {
  const Shape& shape = failures.shape;
  for (const Json* part : document_.list(schema, "allOf")) failures.add(apply(shape, {part, Test::invalid}));
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    if (!find_member(schema, keyword)) continue;
    Shapes matching_none = {shape};
    for (const Json* option : document_.list(schema, keyword)) {
      // Worked out at once, so that a cycle of references meets the limit on depth.
      Shapes narrowed;
      for (Shape& each : matching_none) {
        if (narrowed.size() < kMaxShapesFromNegation) {
          std::ranges::move(apply(std::move(each), {option, Test::invalid}), std::back_inserter(narrowed));
        }
      }
      matching_none = std::move(narrowed);
    }
    failures.add(std::move(matching_none));
  }
  if (const Json* unwanted = document_.find(schema, "not", Holds::schema)) failures.add(apply(shape, {unwanted}));
  const Json* condition = document_.find(schema, "if", Holds::schema);
  if (condition == nullptr || document_.draft() < Draft::seven) return;
  for (const auto& [keyword, test] : {std::pair("then", Test::valid), std::pair("else", Test::invalid)}) {
    if (const Json* consequence = document_.find(schema, keyword, Holds::schema)) {
      failures.add(apply_to_each(apply(shape, {consequence, Test::invalid}), {condition, test}));
    }
  }
}

// This and `excludes` are only guides to which ways to keep.
bool ShapeFinder::has_values(const Terms& terms) {
  if (probe_depth_ == kMaxProbeDepth) return true;
  ++probe_depth_;
  const bool found = !shapes(terms).empty();
  --probe_depth_;
  return found;
}

bool ShapeFinder::excludes(Terms terms, const Json& schema) {
  add_term(terms, {&schema});
  return !has_values(terms);
}

}  // namespace quire::grammar
