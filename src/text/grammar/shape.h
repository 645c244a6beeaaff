#pragma once

#include <compare>
#include <string>
#include <vector>

#include "text/grammar/automaton.h"
#include "text/grammar/schema_document.h"

namespace quire::grammar {

// One condition on a JSON value.
struct Term {
  enum class Test { valid, invalid, equal, unequal };
  const Json* node;  // A schema, or for the last two tests a value.
  Test test = Test::valid;
  auto operator<=>(const Term&) const = default;
};

// Conditions that must all hold, in the order in which the schema gave them.
using Terms = std::vector<Term>;
void add_term(Terms& terms, Term term);

enum class JsonType { null, boolean, number, string, array, object };
JsonType type_of(const Json& value);
// As Shape::texts has it.
std::string scalar_text(const Json& value);

// Values of one type, with `$ref`, `allOf`, `anyOf`, `oneOf`, `not` and `if` worked out at the top level. What lies
// inside stays as terms, so a recursive schema is finite.
struct Shape {
  struct Member {
    std::string name;
    Terms terms;
    bool required = false;
    bool forbidden = false;
  };
  // `unevaluatedProperties`, and the range of `object_schemas` that may evaluate a property for it.
  struct Unevaluated {
    const Json* schema;
    size_t first;
    size_t last;
  };

  JsonType type;
  bool type_named = false;  // By `type`, `enum` or `const`.
  bool listed = false;      // By `enum` or `const`.
  Count size;               // In characters, items or properties.

  // A string's content; any other scalar's spelling.
  Automaton texts = Automaton::any_text();

  std::vector<Terms> first_items;
  Terms later_items;
  const Json* unique_items = nullptr;  // The schema that asks for them.

  std::vector<Member> members;
  // Their `patternProperties`, `additionalProperties` and `propertyNames` apply once every member is known.
  std::vector<const Json*> object_schemas;
  std::vector<Unevaluated> unevaluated;

  Terms negations;  // Still to be worked out.

  Terms& item(size_t index);
  Member& member(const std::string& name);
  const Member* find_member(const std::string& name) const;
  // False only where it plainly has no value.
  bool is_possible() const;
};

using Shapes = std::vector<Shape>;

// Normalises a schema into alternative shapes. Every value of a shape meets the terms; where exactness would cost too
// much, some values that meet them have no shape.
class ShapeFinder {
 public:
  explicit ShapeFinder(SchemaDocument& document) : document_(document) {}

  Shapes shapes(const Terms& terms);

  // Whether `properties` or `patternProperties` of `schema` applies to a property.
  bool covers(const Json& schema, const std::string& name, Reading reading);

 private:
  static constexpr size_t kMaxShapesFromNegation = 16;

  struct Failures;
  struct Bound {
    const Json* value;
    bool is_lower;
    bool inclusive;
  };
  struct Tuple {
    std::vector<const Json*> first;
    const Json* later;
  };

  // shape.cpp
  Shapes apply(Shape shape, Term term);
  Shapes apply_to_each(Shapes shapes, Term term);
  Shapes apply_schema(Shape shape, const Json& schema);
  Shapes apply_combinators(Shapes shapes, const Json& schema);
  Shapes apply_dependencies(Shapes shapes, const Json& schema, std::string_view keyword);
  Shapes apply_enum(Shape shape, const std::vector<const Json*>& values);
  Shapes settle_negations(Shape shape);
  void narrow_number(Shape& shape, const Json& schema);
  void narrow_string(Shape& shape, const Json& schema);
  void narrow_array(Shape& shape, const Json& schema);
  void narrow_object(Shape& shape, const Json& schema);

  enum class TypeMatch { no, integers, yes };
  TypeMatch match_type(const Json& schema, JsonType type) const;
  std::vector<Bound> bounds(const Json& schema) const;
  Tuple tuple(const Json& schema) const;
  Count size_limits(const Json& schema, JsonType type) const;

  // shape_negation.cpp
  Shapes violate(const Shape& shape, const Json& schema);
  Shapes differ(const Shape& shape, const std::vector<const Json*>& values);
  void violate_scalar(const Json& schema, Failures& failures);
  void violate_array(const Json& schema, Failures& failures);
  void violate_object(const Json& schema, Failures& failures);
  void violate_combinators(const Json& schema, Failures& failures);
  bool has_values(const Terms& terms);
  bool excludes(Terms terms, const Json& schema);

  SchemaDocument& document_;
  int depth_ = 0;
  int probe_depth_ = 0;
};

}  // namespace quire::grammar
