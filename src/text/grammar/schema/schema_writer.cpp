#include "text/grammar/schema/schema_writer.h"

#include <array>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/lark/text_grammar_writer.h"
#include "text/grammar/schema/string_grammar.h"

namespace quire::grammar {
namespace {

const Json& checked(const Json& schema) {
  if (!schema.is_object() && !schema.is_boolean()) fail("it must be an object, not a {}", schema.type_name());
  return schema;
}

// The most digits after the point that a set needs, where it may be small.
std::optional<int> decimals_needed(const NumberSet& numbers) {
  if (numbers.step) return std::max(-numbers.step->exponent, 0);
  int decimals = 0;
  for (const auto& [low, high] : numbers.intervals) {
    if (low != high) return std::nullopt;
    decimals = std::max(decimals, -low.exponent);
  }
  return decimals;
}

}  // namespace

SchemaWriter::SchemaWriter(const Json& schema, const SchemaOptions& options, Machine& machine, AutomatonCache& automata)
    : options_(options),
      notation_(options.notation),
      machine_(machine),
      automata_(automata),
      document_(checked(schema), automata),
      finder_(document_) {
  std::vector<std::string> excludes = options.excludes;
  if (!notation_.has_escapes()) excludes.push_back(notation_.quote);
  if (notation_.list && notation_.list->cdata) {
    excludes.insert(excludes.end(), {"<", "&"});
    writable_in_cdata_ = automata.without_any({"]]>"});
  } else if (notation_.list) {
    const std::string& end = notation_.list->after_value;
    excludes.push_back(end.substr(0, end.find_last_not_of('\n') + 1));
  }
  writable_ = automata.without_any(excludes);
}

NodeId SchemaWriter::write() {
  using Form = Context::Form;
  const Form form = notation_.bare ? Form::bare_string : notation_.list ? Form::list : Form::any;
  const NodeId root = value({{&document_.root()}},
                            {.form = form, .element = notation_.elements.empty() ? -1 : Notation::kOutermostElement});
  for (; !unwritten_.empty(); unwritten_.pop_front()) {
    const auto& [key, rule] = *unwritten_.front();
    const auto& [terms, context] = key;
    for (const Shape& shape : finder_.shapes(terms)) {
      if (context.form == Form::not_string && shape.type == JsonType::string) continue;
      if (context.form == Form::bare_string && shape.type != JsonType::string) continue;
      if (context.form == Form::list && shape.type != JsonType::object) continue;
      if (context.type && shape.type != *context.type) continue;
      if (!can_write(shape, context)) continue;
      machine_.add_option(rule, context.element < 0 ? shape_rule(shape, context) : element_content(shape, context));
    }
  }
  if (!machine_.can_finish(root)) fail("no value satisfies it");
  return root;
}

NodeId SchemaWriter::value(const Terms& terms, const Context& context) {
  const auto [entry, is_new] = rules_.try_emplace({terms, context});
  if (is_new) {
    entry->second = machine_.fork();
    unwritten_.push_back(&*entry);
  }
  return entry->second;
}

NodeId SchemaWriter::shape_rule(const Shape& shape, const Context& context) {
  if (shape.type == JsonType::object) return object(shape, context);
  if (shape.type == JsonType::array) return array(shape, context.inside());
  if (shape.type == JsonType::string) return string(shape, context);
  return shape.type == JsonType::number ? number(shape, context) : word(shape);
}

NodeId SchemaWriter::word(const Shape& shape) {
  constexpr std::array kWords = {std::pair("true", "True"), std::pair("false", "False"), std::pair("null", "None")};
  std::vector<NodeId> options;
  for (const auto& [json, python] : kWords) {
    if (!shape.texts.matches(json)) continue;
    if (notation_.json_words) options.push_back(machine_.literal(json, kFinish));
    if (notation_.python_words) options.push_back(machine_.literal(python, kFinish));
  }
  return machine_.fork(std::move(options));
}

NodeId SchemaWriter::number(const Shape& shape, const Context& context) {
  NumberSet numbers = shape.numbers;
  if (context.in_unique) {
    // The search for a number that is not a repeat must not try every spelling of one that is.
    const std::optional<int> needed = decimals_needed(numbers);
    if (needed && !numbers.decimals) numbers.decimals = *needed + 2;
    return machine_.number(numbers, kFinish);
  }
  const bool is_any_integer = numbers.decimals == 0 && numbers.step && numbers.step->divides(Decimal::of("1", 0));
  if (!numbers.has_no_bounds() || !numbers.non_steps.empty() || (numbers.step && !is_any_integer))
    return machine_.number(numbers, kFinish);
  static const Automaton integers = compile_regex(R"(0|-?[1-9]\d*)");
  static const Automaton all = compile_regex(R"(-?(0|[1-9]\d*)(\.\d+)?([eE](-\d{1,3}|\+?(\d\d?|[0-2]\d\d|30[0-8])))?)");
  return machine_.text(is_any_integer ? integers : all, {}, Escaping::none, kFinish);
}

Automaton SchemaWriter::writable(const Automaton& texts, const Context& context) {
  return automata_.both(texts, context.in_cdata ? writable_in_cdata_ : writable_);
}

NodeId SchemaWriter::string(const Shape& shape, const Context& context) {
  Automaton texts = writable(shape.texts, context);
  if (context.form != Context::Form::bare_string) {
    const Escaping escaping = !notation_.has_escapes() ? Escaping::none
                              : shape.listed           ? Escaping::usual_json
                                                       : Escaping::json;
    const NodeId close = machine_.literal(notation_.quote, kFinish);
    return machine_.literal(notation_.quote, content(texts, shape.size, escaping, context, close));
  }
  if (!context.not_text.empty()) texts = automata_.both(texts, automata_.without("^(" + context.not_text + ")\\Z"));
  // A newline next to a tag may be layout, so it must not be needed by the value.
  const bool has_loose_newlines = notation_.list && notation_.list->newlines == Notation::List::Newlines::anywhere;
  if (has_loose_newlines && (!shape.texts.is_any() || shape.size.least > 0))
    texts = automata_.both(texts, automata_.without(R"(^\n|\n\Z)"));
  return content(texts, shape.size, Escaping::none, context, kFinish);
}

NodeId SchemaWriter::content(const Automaton& texts, Count size, Escaping escaping, const Context& context,
                             NodeId next) {
  const Json* grammar = document_.find(document_.root(), kStringGrammarKeyword, SchemaDocument::Holds::map);
  if (grammar == nullptr) return machine_.text(texts, size, escaping, next);
  if (context.in_unique) document_.reject(document_.root(), kStringGrammarKeyword, "is not enforced in unique items");
  const Json* lark = document_.find(*grammar, "lark", SchemaDocument::Holds::text);
  const Json* definition = lark != nullptr ? lark : document_.find(*grammar, "regex", SchemaDocument::Holds::text);
  if (definition == nullptr) document_.reject(document_.root(), kStringGrammarKeyword, "needs `lark` or `regex`");
  try {
    return write_text_grammar(lark != nullptr ? "lark" : "regex", definition->get_ref<const std::string&>(),
                              size == Count{} ? texts : texts.with_length(size), escaping, machine_, next);
  } catch (const Error& error) {
    fail(error.kind(), "the grammar cannot be enforced: {}", error.what());
  }
}

// Inside brackets.
NodeId SchemaWriter::padding(NodeId next) {
  if (!notation_.has_escapes() || !options_.whitespace) return next;
  return machine_.text(*options_.whitespace, options_.whitespace_length, Escaping::none, next, Node::Role::blank);
}

// After ':' and ','.
NodeId SchemaWriter::space(NodeId next) {
  return notation_.has_escapes() && !options_.whitespace ? machine_.literal(" ", next) : padding(next);
}

}  // namespace quire::grammar
