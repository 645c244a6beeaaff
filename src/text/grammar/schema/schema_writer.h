#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/grammar/machine/machine.h"
#include "text/grammar/schema/notation.h"
#include "text/grammar/schema/object_keys.h"

namespace quire::grammar {

struct SchemaOptions {
  Notation notation;
  std::optional<Automaton> whitespace;  // Each run of it. Unset: one space after each ':' and ',', and no other.
  Count whitespace_length;
  bool allow_additional_properties = true;
  std::vector<std::string> excludes;  // No string contains one of these.
};

// Adds to a machine the values that are valid under one schema.
class SchemaWriter {
 public:
  // All must outlive it.
  SchemaWriter(const Json& schema, const SchemaOptions& options, Machine& machine, AutomatonCache& automata);

  // The rule for them. Fails, naming the keyword, on one that cannot be enforced exactly, and where there are none.
  NodeId write();

 private:
  // Where a value stands.
  struct Context {
    enum class Form { any, not_string, bare_string, list };
    Form form = Form::any;
    bool in_unique = false;  // Inside an item that is compared with others.
    bool in_cdata = false;
    int element = -1;              // An index into Notation::elements, if the value is the content of one.
    std::string not_text;          // See Notation::List.
    std::optional<JsonType> type;  // If set, the only one.
    auto operator<=>(const Context&) const = default;

    Context inside() const { return {.in_unique = in_unique, .in_cdata = in_cdata, .element = element}; }
  };
  using Rules = std::map<std::pair<Terms, Context>, NodeId>;
  struct Object;

  // schema_writer.cpp
  NodeId value(const Terms& terms, const Context& context);
  NodeId shape_rule(const Shape& shape, const Context& context);
  NodeId word(const Shape& shape);
  NodeId number(const Shape& shape, const Context& context);
  NodeId string(const Shape& shape, const Context& context);
  NodeId content(const Automaton& texts, Count size, Escaping escaping, const Context& context, NodeId next);
  Automaton writable(const Automaton& texts, const Context& context);
  NodeId padding(NodeId next);
  NodeId space(NodeId next);

  // array_writer.cpp
  NodeId array(const Shape& shape, Context context);
  NodeId item(const Terms& terms, bool is_first, const Context& context);
  NodeId plain_items(const Shape& shape, const Context& context, int distinct, NodeId close);
  NodeId counted_items(const Shape& shape, const Context& context, int distinct, NodeId close);
  void require_enough_values(const Shape& shape, const Context& context);
  int64_t count_values(const Terms& terms, const Context& context, int64_t limit, int depth);
  int64_t count_values(const Shape& shape, const Context& context, int64_t limit, int depth);

  // element_writer.cpp
  bool can_write(const Shape& shape, const Context& context) const;
  NodeId element_content(const Shape& shape, const Context& context);
  NodeId element(const Terms& terms, int place, NodeId close);
  NodeId closing_tag(std::string_view name);
  NodeId item_element(const Terms& terms, const Context& context);

  // object_writer.cpp
  NodeId object(const Shape& shape, const Context& context);
  void add_listed(Object& object, const Shape::Member& member);
  void add_unlisted(Object& object, const Automaton& names, bool quoted, const ObjectKeys::Others& keys);
  void for_each_way(const Object& object, const Terms& terms, uint32_t witnesses,
                    const std::function<void(const Terms&, uint32_t marks)>& visit);
  NodeId after_key(const Object& object, const Terms& terms, const std::string* key);
  NodeId list_value(const Terms& terms, const std::string* key);
  NodeId lead(const Object& object, bool is_first, NodeId next);
  NodeId optional_newline(NodeId next);

  const SchemaOptions& options_;
  const Notation& notation_;
  Machine& machine_;
  AutomatonCache& automata_;
  SchemaDocument document_;
  ShapeFinder finder_;
  Automaton writable_;
  Automaton writable_in_cdata_;
  Rules rules_;
  std::deque<const Rules::value_type*> unwritten_;
};

}  // namespace quire::grammar
