// Values as nested elements. An object's are written as any other list of tags is.

#include <algorithm>

#include "text/grammar/schema/schema_writer.h"

namespace quire::grammar {
namespace {

const char* name_in_style(JsonType type) {
  constexpr const char* kNames[] = {"null", "boolean", "number", "string", "array", "object"};
  return kNames[static_cast<size_t>(type)];
}

}  // namespace

bool SchemaWriter::can_write(const Shape& shape, const Context& context) const {
  return context.element < 0 || notation_.elements[context.element].types.contains(name_in_style(shape.type));
}

NodeId SchemaWriter::element_content(const Shape& shape, const Context& context) {
  const Notation::Element& own = notation_.elements[context.element];
  if (shape.type == JsonType::string)
    return string(shape, {.form = Context::Form::bare_string, .not_text = own.not_text});
  if (shape.type != JsonType::object && shape.type != JsonType::array) return shape_rule(shape, {});
  Shape written = shape;
  if (own.empty != name_in_style(shape.type)) written.size.least = std::max<int64_t>(shape.size.least, 1);
  if (written.size.empty()) return machine_.fork();
  if (shape.type == JsonType::object) return object(written, {.form = Context::Form::list, .element = context.element});

  if (shape.unique_items != nullptr && shape.size.most > 1) {
    document_.reject(*shape.unique_items, "uniqueItems", "is not enforced where items are written as elements");
  }
  const NodeId rule = machine_.fork({shape.wanted.empty() ? plain_items(written, context, -1, kFinish)
                                                          : counted_items(written, context, -1, kFinish)});
  const auto wants_some = [](const Shape::Wanted& wanted) { return wanted.count.least > 0; };
  if (written.size.least == 0 && std::ranges::none_of(shape.wanted, wants_some)) machine_.add_option(rule, kFinish);
  return rule;
}

// From the end of its opening tag.
NodeId SchemaWriter::element(const Terms& terms, int place, NodeId close) {
  return machine_.call(value(terms, {.element = place}), close);
}

NodeId SchemaWriter::closing_tag(std::string_view name) {
  return machine_.literal(notation_.list->before_key + '/' + std::string(name) + '>', kFinish);
}

NodeId SchemaWriter::item_element(const Terms& terms, const Context& context) {
  const NodeId rest = element(terms, notation_.elements[context.element].items, closing_tag("item"));
  return machine_.literal(notation_.list->before_key + "item>", rest);
}

}  // namespace quire::grammar
