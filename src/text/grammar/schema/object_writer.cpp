#include <algorithm>
#include <bit>

#include "base/error.h"
#include "text/grammar/schema/schema_writer.h"

namespace quire::grammar {
namespace {

using Newlines = Notation::List::Newlines;

constexpr int kMaxWitnessesWithTerms = 4;
// A parser looks only so far for the end of a tag.
constexpr int64_t kLongestKeyInATag = 64;

constexpr std::pair<JsonType, std::string_view> kTypesBesideString[] = {{JsonType::null, "null"},
                                                                        {JsonType::boolean, "boolean"},
                                                                        {JsonType::number, "number"},
                                                                        {JsonType::array, "array"},
                                                                        {JsonType::object, "object"}};

// The keys that need no quotes, and those that can stand in a tag.
const Automaton& bare_keys() {
  static const Automaton keys = compile_regex(R"((?![ \t\r])[^\n,:=<>()\[\]{}"']*[^ \t\r\n,:=<>()\[\]{}"'])");
  return keys;
}

const Automaton& keys_in_tags() {
  static const Automaton keys = compile_regex(R"((?![ \t\r])[^\n<>"']*[^ \t\r\n<>"'])");
  return keys;
}

}  // namespace

struct SchemaWriter::Object {
  const Shape& shape;
  Context context;             // Of its values.
  const Notation::List* list;  // Null where it has braces.
  bool has_json_keys;
  Count key_length;
  NodeId gate;
  Members& members;
  // Its Distincts, and the witnesses that keys can stand for, by whether such keys are endless.
  int endless_keys = -1;
  int other_keys = -1;
  uint32_t endless_witnesses = 0;
  uint32_t other_witnesses = 0;
  uint32_t with_terms = 0;  // The witnesses that a key's name is not enough for.

  bool has_tags() const { return list != nullptr && !list->before_key.empty(); }
  // The character after a bare key.
  char key_end() const { return list != nullptr ? list->before_value[0] : ':'; }
};

NodeId SchemaWriter::optional_newline(NodeId next) { return machine_.fork({machine_.literal("\n", next), next}); }

// What stands before a member's key and any quote.
NodeId SchemaWriter::lead(const Object& object, bool is_first, NodeId next) {
  if (object.list == nullptr) return is_first ? next : machine_.literal(",", space(next));
  next = machine_.literal((is_first ? "" : object.list->separator) + object.list->before_key, next);
  return object.list->newlines == Newlines::anywhere ? optional_newline(next) : next;
}

// From the second character after the key to the member's end. `key` is null for one that is not listed.
NodeId SchemaWriter::list_value(const Terms& terms, const std::string* key) {
  const Notation::List& list = *notation_.list;
  const auto edge = [&](NodeId next) {
    if (list.newlines == Newlines::anywhere) return optional_newline(next);
    return machine_.literal(list.newlines == Newlines::around_values ? "\n" : "", next);
  };
  const NodeId end = edge(machine_.literal(list.after_value, kFinish));
  const NodeId rule = machine_.fork();
  const auto add = [&](std::string_view before, Context context) {
    const NodeId content = machine_.fork({machine_.call(value(terms, context), end)});
    if (list.cdata) {
      context.in_cdata = true;
      const NodeId inside = machine_.call(value(terms, context), machine_.literal("]]>", end));
      machine_.add_option(content, machine_.literal("<![CDATA[", inside));
    }
    machine_.add_option(rule, machine_.literal(before.substr(1), edge(content)));
  };
  const auto named = key != nullptr ? list.not_text.find(*key) : list.not_text.end();
  const std::string& not_text = named != list.not_text.end() ? named->second : list.others_not_text;
  const bool quotes_strings = list.before_text.empty() || !not_text.empty();
  if (const size_t hole = list.before_value.find(Notation::kTypeHole); hole != std::string::npos) {
    for (const auto& [type, name] : kTypesBesideString) {
      add(std::string(list.before_value).replace(hole, Notation::kTypeHole.size(), name), {.type = type});
    }
  } else {
    add(list.before_value, {.form = quotes_strings ? Context::Form::any : Context::Form::not_string});
  }
  if (!list.before_text.empty()) add(list.before_text, {.form = Context::Form::bare_string, .not_text = not_text});
  return rule;
}

// The rule for the rest of a member, once its key and Object::key_end() have been written.
NodeId SchemaWriter::after_key(const Object& object, const Terms& terms, const std::string* key) {
  if (object.context.element >= 0) {
    const Notation::Element& own = notation_.elements[object.context.element];
    const auto listed = key != nullptr ? own.members.find(*key) : own.members.end();
    // A grammar cannot repeat an unlisted key, and the reader takes any closing tag.
    const NodeId close = key != nullptr
                             ? closing_tag(*key)
                             : machine_.literal(object.list->before_key + '/',
                                                machine_.text(writable(keys_in_tags(), {}), object.key_length,
                                                              Escaping::none, machine_.literal(">", kFinish)));
    return element(terms, listed != own.members.end() ? listed->second : own.others, close);
  }
  return object.list != nullptr ? list_value(terms, key) : space(machine_.call(value(terms, object.context), kFinish));
}

// A value for a key that has the names of `witnesses` may meet the terms of any of them, or of none.
void SchemaWriter::for_each_way(const Object& object, const Terms& terms, uint32_t witnesses,
                                const std::function<void(const Terms&, uint32_t)>& visit) {
  const std::vector<Shape::Witness>& all = object.shape.witnesses;
  const uint32_t with_terms = witnesses & object.with_terms;
  if (std::popcount(with_terms) > kMaxWitnessesWithTerms)
    fail("its `oneOf` or `not` rules out the other keys' values of more than {} schemas", kMaxWitnessesWithTerms);
  for (uint32_t met = with_terms;; met = (met - 1) & with_terms) {
    Terms narrowed = terms;
    for (size_t i = 0; i < all.size(); ++i) {
      if ((met >> i & 1) == 0) continue;
      for (const Term term : all[i].terms) add_term(narrowed, term);
    }
    visit(narrowed, met | (witnesses & ~with_terms));
    if (met == 0) break;
  }
}

void SchemaWriter::add_listed(Object& object, const Shape::Member& member) {
  uint32_t witnesses = 0;
  for (size_t i = 0; i < object.shape.witnesses.size(); ++i)
    witnesses |= object.shape.witnesses[i].names.matches(member.name) ? 1U << i : 0;
  if (witnesses != 0 && finder_.may_have_values(member.terms)) object.other_witnesses |= witnesses;
  if (member.required) object.members.marks &= ~(witnesses & ~object.with_terms);

  const bool is_bare = !object.has_json_keys && (object.has_tags() || bare_keys().matches(member.name));
  const std::string end = (is_bare ? "" : "\"") + std::string(1, object.key_end());
  // Most keys have one usual spelling, which is cheaper as a word.
  static const Automaton plain = compile_regex(R"([ !#-%(-*,-.0-;?-\[\]-~]*)");
  const auto key = [&](NodeId next) {
    if (is_bare || plain.matches(member.name)) return machine_.literal(member.name + end, next);
    return machine_.text(Automaton::one_of({member.name}), {}, Escaping::usual_json, machine_.literal(end, next));
  };
  Members::Listed listed{.required = member.required};
  for_each_way(object, member.terms, witnesses, [&](const Terms& terms, uint32_t marks) {
    const NodeId rest = after_key(object, terms, &member.name);
    const NodeId start = key(machine_.call(rest, object.gate));
    const bool opens_quote = !is_bare && !object.has_json_keys;
    listed.ways.push_back({.start = opens_quote ? machine_.literal("\"", start) : start,
                           .value = rest,
                           .marks = marks,
                           .sure_marks = marks & ~object.with_terms});
  });
  object.members.listed.push_back(std::move(listed));
}

void SchemaWriter::add_unlisted(Object& object, const Automaton& names, bool quoted, const ObjectKeys::Others& keys) {
  const Escaping escaping = quoted ? Escaping::json : Escaping::none;
  const TextRule& rule = machine_.text_rule(names, object.key_length, escaping);
  const std::vector<Shape::Member>& members = object.shape.members;
  const int64_t wanted = std::max<int64_t>(object.shape.size.least, 1);
  int64_t count = rule.count(wanted + std::ssize(members));
  for (const Shape::Member& member : members) {
    const auto length = std::ssize(code_points(member.name));
    count -= names.matches(member.name) && !(object.key_length & Count{length, length}).empty() ? 1 : 0;
  }
  if (count <= 0) return;
  (rule.is_endless() ? object.endless_witnesses : object.other_witnesses) |= keys.witnesses;
  if (object.context.in_unique && (!rule.is_endless() || object.shape.size.most != Count::kUnbounded))
    fail("`uniqueItems` is not enforced on objects that have a limited number of unlisted keys");

  int& distinct = rule.is_endless() ? object.endless_keys : object.other_keys;
  if (distinct < 0) {
    Distinct made{.of_keys = true, .key_end = object.key_end(), .endless = rule.is_endless()};
    if (object.list != nullptr) made.key_lead = object.list->before_key;
    for (const Shape::Member& member : members) made.taken.push_back(Distinct::meaning_of_key(member.name));
    std::ranges::sort(made.taken);
    distinct = machine_.add_distinct(std::move(made));
  }
  const std::string end(1, object.key_end());
  NodeId key = machine_.text(names, object.key_length, escaping, machine_.literal(quoted ? "\"" : end, kFinish));
  if (quoted) key = machine_.literal("\"", key);
  const NodeId first_key = lead(object, true, key);
  const NodeId later_key = lead(object, false, key);
  Members::Unlisted unlisted{.keys = count};
  for_each_way(object, keys.terms, keys.witnesses, [&](const Terms& terms, uint32_t marks) {
    const NodeId rest = after_key(object, terms, nullptr);
    const NodeId next = machine_.literal(quoted ? end : "", machine_.call(rest, object.gate));
    unlisted.ways.push_back({machine_.call(first_key, next, distinct), machine_.call(later_key, next, distinct), rest,
                             marks, rule.is_endless() ? marks : marks & ~object.with_terms});
  });
  object.members.unlisted.push_back(std::move(unlisted));
}

NodeId SchemaWriter::object(const Shape& shape, const Context& context) {
  ObjectKeys keys = find_object_keys(shape, options_.allow_additional_properties, document_, finder_);
  if (!keys.possible) return machine_.fork();
  // Gemma's template sorts the keys, so the model has learnt that order.
  if (!notation_.has_escapes()) std::ranges::stable_sort(keys.members, {}, &Shape::Member::name);
  if (context.in_unique && shape.size.least > std::ranges::count(keys.members, true, &Shape::Member::required))
    fail("`uniqueItems` is not enforced on objects that have `minProperties`");

  const Notation::List* list = context.form == Context::Form::list ? &*notation_.list : nullptr;
  const NodeId gate = machine_.gate();
  Members& members = machine_.members(gate);
  Object object{shape, context.inside(), list, list == nullptr && notation_.has_escapes(), keys.length, gate, members};
  if (object.has_tags()) object.key_length = keys.length & Count{0, kLongestKeyInATag};
  members.size = shape.size;
  members.marks = static_cast<uint32_t>((uint64_t{1} << shape.witnesses.size()) - 1);
  for (size_t i = 0; i < shape.witnesses.size(); ++i)
    object.with_terms |= shape.witnesses[i].terms.empty() ? 0 : 1U << i;
  // Two items are compared as they are written, which needs one order.
  members.in_order = context.in_unique;
  // Models that write a call's arguments in tags keep to no order.
  members.any_order = object.has_tags();

  for (const Shape::Member& member : keys.members) add_listed(object, member);
  for (const ObjectKeys::Others& others : keys.others) {
    Automaton names = writable(others.names, context);
    if (context.element >= 0) {
      const bool has_lists = notation_.elements[context.element].types.contains("array");
      names = automata_.both(names, automata_.without(has_lists ? R"(^/|^item\Z)" : "^/"));
    }
    if (object.has_json_keys) {
      add_unlisted(object, names, true, others);
    } else if (object.has_tags()) {
      add_unlisted(object, automata_.both(names, keys_in_tags()), false, others);
    } else {
      static const Automaton quoted_keys = Automaton::any_text() - bare_keys();
      add_unlisted(object, automata_.both(names, bare_keys()), false, others);
      add_unlisted(object, automata_.both(names, quoted_keys), true, others);
    }
  }
  if ((members.marks & ~object.endless_witnesses & ~object.other_witnesses) != 0) return machine_.fork();
  // One of a few keys can be used up on a value that makes no mark, or be passed over. Endless ones make up for that.
  const uint32_t unsure = members.marks & object.other_witnesses & (members.in_order ? ~0U : object.with_terms);
  if ((unsure & (shape.size.most == Count::kUnbounded ? ~object.endless_witnesses : ~0U)) != 0)
    fail("its `oneOf` or `not` needs some unlisted key to have a certain value, and there are only a few such keys");

  const NodeId pick = machine_.literal(object.has_json_keys ? "\"" : "", gate + 1);
  members.first_lead = lead(object, true, pick);
  members.later_lead = lead(object, false, pick);
  if (list != nullptr) {
    members.close = members.close_empty = list->newlines == Newlines::anywhere ? optional_newline(kFinish) : kFinish;
    return gate;
  }
  members.close_empty = machine_.literal("}", kFinish);
  members.close = padding(members.close_empty);
  return machine_.literal("{", padding(gate));
}

}  // namespace quire::grammar
