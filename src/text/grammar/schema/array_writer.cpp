#include <algorithm>

#include "base/error.h"
#include "text/grammar/schema/schema_writer.h"

namespace quire::grammar {
namespace {

constexpr size_t kMaxWanted = 6;
constexpr size_t kMaxCountingPlaces = 20'000;
constexpr int kMaxCountingDepth = 4;

const Terms& terms_at(const Shape& array, int64_t index) {
  return index < std::ssize(array.first_items) ? array.first_items[index] : array.later_items;
}

int64_t product_up_to(int64_t a, int64_t b, int64_t limit) { return b != 0 && a > limit / b ? limit : a * b; }

}  // namespace

NodeId SchemaWriter::array(const Shape& shape, Context context) {
  int distinct = -1;
  if (shape.unique_items != nullptr && shape.size.most > 1) {
    context.in_unique = true;
    require_enough_values(shape, context);
    distinct = machine_.add_distinct({.quote = notation_.quote});
  }
  const NodeId bracket = machine_.literal("]", kFinish);
  const NodeId close = padding(bracket);
  const NodeId inside = machine_.fork({shape.wanted.empty() ? plain_items(shape, context, distinct, close)
                                                            : counted_items(shape, context, distinct, close)});
  const auto wants_some = [](const Shape::Wanted& wanted) { return wanted.count.least > 0; };
  if (shape.size.least == 0 && std::ranges::none_of(shape.wanted, wants_some)) machine_.add_option(inside, bracket);
  return machine_.literal("[", padding(inside));
}

// A later item has its comma, so that none is written where only a repeat could follow.
NodeId SchemaWriter::item(const Terms& terms, bool is_first, const Context& context) {
  if (context.element >= 0) return item_element(terms, context);
  const NodeId rule = value(terms, context);
  return is_first ? rule : machine_.literal(",", space(machine_.call(rule, kFinish)));
}

// One item or more, and `close`.
NodeId SchemaWriter::plain_items(const Shape& shape, const Context& context, int distinct, NodeId close) {
  const int64_t listed = std::min(std::max<int64_t>(std::ssize(shape.first_items), 1), shape.size.most);
  if (listed == 0) return machine_.fork();
  Count later{.least = std::max<int64_t>(shape.size.least - listed, 0)};
  if (shape.size.most != Count::kUnbounded) later.most = shape.size.most - listed;
  NodeId rest = later.most > 0 ? machine_.loop(item(shape.later_items, false, context), later, close, distinct) : close;
  for (int64_t index = listed - 1; index >= 0; --index) {
    rest = machine_.call(item(terms_at(shape, index), index == 0, context), rest, distinct);
    if (index > 0 && index >= shape.size.least) rest = machine_.fork({rest, close});
  }
  return rest;
}

// The same, with a node for each count of items and of wanted ones among them.
NodeId SchemaWriter::counted_items(const Shape& shape, const Context& context, int distinct, NodeId close) {
  if (shape.wanted.size() > kMaxWanted) fail("an array has more than {} `contains` and negated `items`", kMaxWanted);
  int64_t last_index = std::max({shape.size.least, std::ssize(shape.first_items), int64_t{1}});
  for (const Shape::Wanted& wanted : shape.wanted) last_index = std::max(last_index, static_cast<int64_t>(wanted.from));
  if (shape.size.most != Count::kUnbounded) last_index = shape.size.most;

  using Place = std::pair<int64_t, std::vector<int64_t>>;
  std::map<Place, NodeId> places;
  std::vector<const std::pair<const Place, NodeId>*> open;
  const auto node_of = [&](Place place) {
    if (places.size() == kMaxCountingPlaces)
      fail("`contains` and the limits beside it count more than {} cases", kMaxCountingPlaces);
    const auto [entry, is_new] = places.try_emplace(std::move(place));
    if (is_new) {
      entry->second = machine_.fork();
      open.push_back(&*entry);
    }
    return entry->second;
  };
  const NodeId start = node_of({0, std::vector<int64_t>(shape.wanted.size())});
  while (!open.empty()) {
    const auto& [place, node] = *open.back();
    const auto& [index, counts] = place;
    open.pop_back();
    bool has_enough = index >= std::max<int64_t>(shape.size.least, 1);
    for (size_t i = 0; i < counts.size(); ++i) has_enough = has_enough && counts[i] >= shape.wanted[i].count.least;
    if (has_enough) machine_.add_option(node, close);
    // The next item counts for those in `met`.
    for (size_t met = 0; index < shape.size.most && met < size_t{1} << counts.size(); ++met) {
      Terms terms = terms_at(shape, index);
      std::vector<int64_t> next = counts;
      bool fits = true;
      for (size_t i = 0; i < counts.size(); ++i) {
        const auto& [term, count, from] = shape.wanted[i];
        const bool is_capped = count.most != Count::kUnbounded;
        const bool matters = index >= static_cast<int64_t>(from) && (is_capped || counts[i] < count.least);
        if ((met >> i & 1) != 0) {
          fits = fits && matters && ++next[i] <= count.most;
          add_term(terms, term);
        } else if (matters && is_capped) {
          add_term(terms, term.negated());
        }
      }
      if (!fits) continue;
      const NodeId after = node_of({std::min(index + 1, last_index), std::move(next)});
      machine_.add_option(node, machine_.call(item(terms, index == 0, context), after, distinct));
    }
  }
  return start;
}

// Whatever its first items were, an array that must go on must have a value left for the next.
void SchemaWriter::require_enough_values(const Shape& shape, const Context& context) {
  const auto is_simple = [](const Shape::Wanted& wanted) {
    return wanted.from == 0 && wanted.count.least <= 1 && wanted.count.most == Count::kUnbounded;
  };
  if (!shape.wanted.empty() && (shape.wanted.size() > 1 || !is_simple(shape.wanted[0]) || !shape.first_items.empty()))
    document_.reject(*shape.unique_items, "uniqueItems",
                     "is enforced beside `contains` only where one item must match");
  for (int64_t index = 1; index < shape.size.least; ++index) {
    if (index >= std::ssize(shape.first_items)) index = shape.size.least - 1;
    const Terms& terms = terms_at(shape, index);
    if (finder_.may_have_values(terms) && count_values(terms, context, index + 1, 0) <= index)
      document_.reject(*shape.unique_items, "uniqueItems", "may leave too few values for `minItems`");
  }
}

// These are never more than there are.
int64_t SchemaWriter::count_values(const Terms& terms, const Context& context, int64_t limit, int depth) {
  std::map<JsonType, int64_t> by_type;
  std::map<JsonType, Automaton> texts;
  for (const Shape& shape : finder_.shapes(terms)) {
    int64_t& most = by_type[shape.type];
    most = std::max(most, count_values(shape, context, limit, depth));
    if (most >= limit) return limit;
    if (shape.type != JsonType::string || !shape.listed) continue;
    // As where each option of a `oneOf` is a `const`.
    texts[shape.type] = texts[shape.type] | writable(shape.texts, context).with_length(shape.size);
    most = std::max(most, TextRule(texts[shape.type], {}, Escaping::none).count(limit));
  }
  int64_t sum = 0;
  for (const auto& entry : by_type) sum = std::min(sum + entry.second, limit);
  return sum;
}

int64_t SchemaWriter::count_values(const Shape& shape, const Context& context, int64_t limit, int depth) {
  document_.spend(1);
  if (shape.type == JsonType::number) return NumberRule(shape.numbers).count(limit);
  if (shape.type != JsonType::array && shape.type != JsonType::object) {
    const Automaton texts = shape.type == JsonType::string ? writable(shape.texts, context) : shape.texts;
    return machine_.text_rule(texts, shape.size, Escaping::none).count(limit);
  }
  if (depth == kMaxCountingDepth || !shape.wanted.empty() || !shape.witnesses.empty()) return 1;
  int64_t product = 1;
  if (shape.type == JsonType::array) {
    if (shape.unique_items != nullptr && shape.size.least > 1) return 1;
    if (shape.unique_items == nullptr && shape.size.most == Count::kUnbounded && shape.first_items.empty())
      return count_values(shape.later_items, context, 1, depth + 1) > 0 ? limit : shape.size.least == 0 ? 1 : 0;
    const int64_t length = std::min({std::max<int64_t>(shape.size.least, 1), shape.size.most, int64_t{64}});
    for (int64_t i = 0; i < length; ++i)
      product = product_up_to(product, count_values(terms_at(shape, i), context, limit, depth + 1), limit);
    return product;
  }
  const ObjectKeys keys = find_object_keys(shape, options_.allow_additional_properties, document_, finder_);
  if (!keys.possible) return 0;
  const bool has_room = shape.size.most == Count::kUnbounded;
  for (const Shape::Member& member : keys.members) {
    if (!member.required && !has_room) continue;
    const int64_t values = count_values(member.terms, context, limit, depth + 1);
    product = product_up_to(product, values + (member.required ? 0 : 1), limit);
  }
  const auto goes_on = [&](const ObjectKeys::Others& others) {
    return machine_.text_rule(others.names, keys.length, Escaping::none).is_endless() &&
           count_values(others.terms, context, 1, depth + 1) > 0;
  };
  return product > 0 && has_room && std::ranges::any_of(keys.others, goes_on) ? limit : product;
}

}  // namespace quire::grammar
