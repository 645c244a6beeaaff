#pragma once

#include <string>
#include <vector>

#include "text/grammar/shape.h"

namespace quire::grammar {

// Which keys an object may have, and what the value of each must meet.
struct ObjectKeys {
  struct Others {
    Automaton names;
    Terms terms;
  };
  std::vector<Shape::Member> members;  // With all their terms, less those that may not occur.
  std::vector<Others> others;          // Disjoint, and none has a member's name.
  bool possible = true;                // False where a required member may not occur.
};

// An object that lists properties gets others only where its schema asks for them, and only if `allow_others`.
ObjectKeys find_object_keys(const Shape& object, bool allow_others, SchemaDocument& document, ShapeFinder& finder);

}  // namespace quire::grammar
