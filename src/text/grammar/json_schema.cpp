#include "text/grammar/json_schema.h"

#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <deque>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/numbers.h"
#include "text/grammar/object_keys.h"
#include "text/grammar/regex.h"
#include "text/grammar/shape.h"

namespace quire::grammar {
namespace {

using Sequence = Ebnf::Sequence;
using Symbol = Ebnf::Symbol;

constexpr size_t kMaxUniqueChoices = 8;
constexpr int64_t kMaxCountedOtherKeys = 256;

constexpr std::array kStyles = {
    ValueStyle{.name = "json"},
    ValueStyle{.name = "python", .python_words = true},
    ValueStyle{.name = "gemma", .quote = "<|\"|>"},
    ValueStyle{.name = "bare", .bare = true},
    ValueStyle{.name = "qwen_xml", .before_key = "<parameter=", .before_value = ">", .after_value = "</parameter>"},
    ValueStyle{.name = "minimax_xml",
               .before_key = "<parameter name=\"",
               .before_value = "\">",
               .after_value = "</parameter>"},
    ValueStyle{.name = "glm_xml",
               .before_key = "<arg_key>",
               .before_value = "</arg_key><arg_value>",
               .after_value = "</arg_value>"},
};

Automaton texts_without(const std::vector<std::string>& parts) {
  if (parts.empty()) return Automaton::any_text();
  std::vector<std::string> regexes;
  for (const std::string& part : parts) {
    std::string& regex = regexes.emplace_back();
    for (const char32_t code : code_points(part)) regex += fmt::format("\\U{:08x}", static_cast<uint32_t>(code));
  }
  return Automaton::any_text() - compile_regex(fmt::format("{}", fmt::join(regexes, "|")), Anchoring::anywhere);
}

class SchemaWriter {
 public:
  SchemaWriter(const Json& schema, const SchemaOptions& options)
      : document_(schema),
        finder_(document_),
        options_(options),
        style_(*options.style),
        escaping_(style_.quote == "\"" ? Escaping::json : Escaping::none) {
    std::vector<std::string> excludes = options.excludes;
    if (escaping_ == Escaping::none) excludes.emplace_back(style_.quote);
    if (!style_.after_value.empty()) excludes.emplace_back(style_.after_value);
    writable_ = texts_without(excludes);
    if (escaping_ == Escaping::json) {
      padding_ = options.whitespace ? ebnf_.spell(*options.whitespace) : Ebnf::literal("");
      space_ = options.whitespace ? padding_ : Ebnf::literal(" ");
    }
  }

  std::string write() {
    const Place place = style_.bare ? Place::bare : style_.before_key.empty() ? Place::plain : Place::tag_list;
    const Symbol root = value({{&document_.root()}}, place);
    for (; !unwritten_.empty(); unwritten_.pop_front()) {
      const auto& [key, rule] = *unwritten_.front();
      for (const Shape& shape : finder_.shapes(key.first)) add_shape(rule, shape, key.second);
    }
    if (std::optional<std::string> text = ebnf_.print(root)) return *std::move(text);
    if (document_.narrowed.empty()) fail("no value satisfies it");
    fail("no value was found that satisfies its `{}`", fmt::join(document_.narrowed, "`, `"));
  }

 private:
  enum class Place { plain, bare, tag_list, in_tag };
  using Values = std::map<std::pair<Terms, Place>, Symbol>;

  // What stands around the members of an object.
  struct Brackets {
    Sequence open;
    Sequence between;
    Sequence close;
    Sequence close_empty;
  };

  Symbol value(const Terms& terms, Place place = Place::plain) {
    const auto [entry, is_new] = values_.try_emplace({terms, place});
    if (is_new) {
      entry->second = ebnf_.rule();
      unwritten_.push_back(&*entry);
    }
    return entry->second;
  }

  void add_shape(const Symbol& rule, const Shape& shape, Place place) {
    if (place == Place::bare && shape.type != JsonType::string) return;
    if (place == Place::tag_list && shape.type != JsonType::object) return;
    if (shape.type == JsonType::object) return ebnf_.add(rule, object(shape, place == Place::tag_list));
    if (shape.type == JsonType::array) return ebnf_.add(rule, array(shape));
    if (shape.type == JsonType::string) return ebnf_.add(rule, string(shape, place));
    if (shape.type == JsonType::number) return ebnf_.add(rule, {number(shape)});
    const std::vector<std::string> words = shape.texts.texts(2).value();
    for (const std::string& word : words) ebnf_.add(rule, {scalar(shape.type, word)});
  }

  Symbol scalar(JsonType type, std::string text) {
    if (type == JsonType::string) {
      if (!writable_.matches(text)) return ebnf_.rule();
      return ebnf_.rule({{Ebnf::literal(style_.quote), Ebnf::literal(text, escaping_), Ebnf::literal(style_.quote)}});
    }
    if (style_.python_words && type != JsonType::number)
      text = text == "true" ? "True" : text == "false" ? "False" : "None";
    return Ebnf::literal(text);
  }

  // Most sets of texts recur, and each is spelt once.
  Symbol spelled(const Automaton& texts, Count length, JsonType type, Place place,
                 const std::function<Symbol()>& spell) {
    const auto [entry, is_new] = spellings_.try_emplace({&texts.states(), length.least, length.most, type, place});
    if (is_new) entry->second = {texts, spell()};
    return entry->second.second;
  }

  static bool is_any(const Automaton& texts) { return &texts.states() == &Automaton::any_text().states(); }

  Symbol number(const Shape& shape) {
    static const Automaton any_number = compile_regex(R"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d\d?)?)");
    return spelled(shape.texts, {}, JsonType::number, Place::plain, [&] {
      return ebnf_.spell(is_any(shape.texts) ? any_number : shape.listed ? shape.texts : shape.texts & exact_numbers());
    });
  }

  Sequence string(const Shape& shape, Place place) {
    const bool quoted = place == Place::plain;
    const Symbol content = spelled(shape.texts, shape.size, JsonType::string, place, [&] {
      Automaton texts = shape.texts & writable_;
      // A newline next to a tag is layout, so it must not be needed by the value.
      if (place == Place::in_tag && (!is_any(shape.texts) || shape.size.least > 0)) {
        texts = texts - compile_regex(R"(^\n|\n$)", Anchoring::anywhere);
      }
      document_.spend(texts.states().size());
      return ebnf_.spell(texts, shape.size, quoted ? escaping_ : Escaping::none, quoted ? style_.quote : "");
    });
    return {Ebnf::literal(quoted ? style_.quote : ""), content};
  }

  Sequence array(const Shape& shape) {
    const Symbol open = Ebnf::literal("[");
    const Symbol close = Ebnf::literal("]");
    const Symbol items = ebnf_.rule();
    if (shape.size.least == 0) ebnf_.add(items, {close});
    if (shape.unique_items != nullptr && shape.size.most > 1) {
      ebnf_.add(items, {unique_items(shape)});
      return {open, padding_, items};
    }
    const Symbol comma = Ebnf::literal(",");
    const int64_t listed = std::min(std::max<int64_t>(std::ssize(shape.first_items), 1), shape.size.most);
    if (listed == 0) return {open, padding_, items};
    Count later{.least = std::max<int64_t>(shape.size.least - listed, 0)};
    if (shape.size.most != Count::kUnbounded) later.most = shape.size.most - listed;
    const Symbol later_item = ebnf_.rule({{comma, space_, later.most > 0 ? value(shape.later_items) : ebnf_.rule()}});
    Symbol rest = ebnf_.rule({{Ebnf::repeat(later_item, later), padding_, close}});
    for (int64_t index = listed - 1; index > 0; --index) {
      rest = ebnf_.rule({{comma, space_, value(shape.first_items[index]), rest}});
      if (index >= shape.size.least) ebnf_.add(rest, {padding_, close});
    }
    ebnf_.add(items, {value(shape.first_items.empty() ? shape.later_items : shape.first_items[0]), rest});
    return {open, padding_, items};
  }

  // Nothing where the items are not a few listed scalars.
  std::optional<std::vector<Symbol>> listed_items(const Shape& array) {
    if (!array.first_items.empty()) return {};
    std::set<std::pair<JsonType, std::string>> choices;
    for (const Shape& item : finder_.shapes(array.later_items)) {
      if (item.type == JsonType::number && !item.listed) return {};
      const auto texts = item.texts.texts(kMaxUniqueChoices);
      if (!texts) return {};
      for (const std::string& text : *texts) {
        const int64_t length = std::ssize(code_points(text));
        if (!(item.size & Count{length, length}).empty()) choices.emplace(item.type, text);
      }
    }
    if (choices.size() > kMaxUniqueChoices) return {};
    std::vector<Symbol> symbols;
    symbols.reserve(choices.size());
    for (const auto& [type, text] : choices) symbols.push_back(scalar(type, text));
    return symbols;
  }

  // One or more items and the closing bracket, with a rule for each set of items that may have been used.
  Symbol unique_items(const Shape& shape) {
    const std::optional<std::vector<Symbol>> choices = listed_items(shape);
    if (!choices) {
      document_.reject(
          *shape.unique_items, "uniqueItems",
          fmt::format("is enforced only where the items are an `enum` of at most {} scalars", kMaxUniqueChoices));
    }
    std::vector<Symbol> after(size_t{1} << choices->size());
    for (size_t used = after.size() - 1;; --used) {
      const int count = std::popcount(used);
      const Symbol next = ebnf_.rule();
      for (size_t i = 0; i < choices->size() && count < shape.size.most; ++i) {
        if ((used >> i & 1) == 0) ebnf_.add(next, {(*choices)[i], after[used | size_t{1} << i]});
      }
      if (used == 0) return next;
      after[used] = ebnf_.rule({{Ebnf::literal(","), space_, next}});
      if (count >= shape.size.least) ebnf_.add(after[used], {padding_, Ebnf::literal("]")});
    }
  }

  static Symbol optional_newline() { return Ebnf::repeat(Ebnf::literal("\n"), {0, 1}); }

  Brackets brackets(bool tagged) const {
    if (tagged) return {{optional_newline()}, {optional_newline()}, {optional_newline()}, {}};
    const Symbol close = Ebnf::literal("}");
    return {{Ebnf::literal("{"), padding_}, {Ebnf::literal(","), space_}, {padding_, close}, {close}};
  }

  // `key` ends with its closing quote, where it has one.
  Sequence member(const Symbol& key, const Terms& terms, bool tagged) {
    if (tagged) {
      return {Ebnf::literal(style_.before_key),   key,
              Ebnf::literal(style_.before_value), optional_newline(),
              value(terms, Place::in_tag),        optional_newline(),
              Ebnf::literal(style_.after_value)};
    }
    return {Ebnf::literal(escaping_ == Escaping::json ? "\"" : ""), key, Ebnf::literal(":"), space_, value(terms)};
  }

  Sequence listed_member(const Shape::Member& listed, bool tagged) {
    const bool quoted = !tagged && escaping_ == Escaping::json;
    Symbol key = Ebnf::literal(listed.name, quoted ? Escaping::json : Escaping::none);
    if (quoted) key.terminal += " " + Ebnf::literal("\"").terminal;
    return member(key, listed.terms, tagged);
  }

  Symbol other_member(const ObjectKeys& keys, bool tagged) {
    static const Automaton word = compile_regex(R"([\w.-]+)");
    const Symbol any = ebnf_.rule();
    for (const auto& [names, terms] : keys.others) {
      const bool quoted = !tagged && escaping_ == Escaping::json;
      const Symbol key =
          quoted ? string({.type = JsonType::string, .texts = names}, Place::plain).back() : ebnf_.spell(names & word);
      ebnf_.add(any, member(key, terms, tagged));
    }
    return any;
  }

  // Members come in the schema's order, then any others.
  Sequence object(const Shape& shape, bool tagged) {
    ObjectKeys keys = find_object_keys(shape, options_.allow_additional_properties, document_, finder_);
    if (!keys.possible) return {ebnf_.rule()};
    // Gemma's template sorts the keys, so the model has learnt that order.
    if (style_.name == "gemma") std::ranges::stable_sort(keys.members, {}, &Shape::Member::name);
    if (shape.size.least > 1 && !shape.listed) document_.narrowed.emplace("minProperties");
    const Brackets marks = brackets(tagged);
    const int64_t listed = std::ssize(keys.members);
    const int64_t least = shape.size.least;
    if (least > listed + 1) return {ebnf_.rule()};
    const bool limited = shape.size.most < (keys.others.empty() ? listed : Count::kUnbounded);
    // Members are counted up to here.
    const int64_t top =
        limited ? std::min(shape.size.most, listed + kMaxCountedOtherKeys) : std::max<int64_t>(least, 1);
    const auto extend = [](Sequence sequence, const Symbol& last) {
      sequence.push_back(last);
      return sequence;
    };

    // By the count of members so far: `next` is one more member and the rest, and `after` is whatever follows one.
    std::vector<Symbol> next(top + 1);
    std::vector<Symbol> after(top + 1);
    bool may_close = true;
    const auto link_after = [&](int64_t count) {
      after[count] = ebnf_.rule({extend(marks.between, next[count])});
      if (may_close && count >= least) ebnf_.add(after[count], marks.close);
    };
    const Symbol other = other_member(keys, tagged);
    for (int64_t count = top; count >= 0; --count) {
      next[count] = ebnf_.rule();
      link_after(count);
      // Other keys may repeat, so only one of them counts towards the minimum.
      if (count + 1 >= least && (count < top || !limited))
        ebnf_.add(next[count], {other, after[std::min(count + 1, top)]});
    }
    for (int64_t index = listed - 1; index >= 0; --index) {
      const Shape::Member& listing = keys.members[index];
      const Sequence written = listed_member(listing, tagged);
      may_close = may_close && !listing.required;
      for (int64_t count = 0; count <= std::min(index, top); ++count) {
        const Symbol skipped = std::exchange(next[count], ebnf_.rule());
        if (count < top || !limited) ebnf_.add(next[count], extend(written, after[std::min(count + 1, top)]));
        if (!listing.required) ebnf_.add(next[count], {skipped});
        link_after(count);
      }
    }
    const Symbol inside = ebnf_.rule({{next[0]}});
    if (may_close && least == 0) ebnf_.add(inside, marks.close_empty);
    return extend(marks.open, inside);
  }

  SchemaDocument document_;
  ShapeFinder finder_;
  const SchemaOptions& options_;
  const ValueStyle& style_;
  Escaping escaping_;
  Automaton writable_;
  Ebnf ebnf_;
  Symbol padding_ = Ebnf::literal("");  // Inside brackets.
  Symbol space_ = Ebnf::literal("");    // After ':' and ','.
  Values values_;
  std::deque<const Values::value_type*> unwritten_;
  // The automaton is kept so that its address stays its own.
  std::map<std::tuple<const void*, int64_t, int64_t, JsonType, Place>, std::pair<Automaton, Symbol>> spellings_;
};

}  // namespace

const ValueStyle& value_style(std::string_view name) {
  const auto* const style = std::ranges::find(kStyles, name, &ValueStyle::name);
  if (style != kStyles.end()) return *style;
  std::vector<std::string_view> names;
  std::ranges::transform(kStyles, std::back_inserter(names), &ValueStyle::name);
  fail("the `style` \"{}\" is not one of {}", name, fmt::join(names, ", "));
}

std::string schema_to_ebnf(const Json& schema, const SchemaOptions& options) {
  if (!schema.is_object() && !schema.is_boolean()) fail("it must be an object, not a {}", schema.type_name());
  return SchemaWriter(schema, options).write();
}

}  // namespace quire::grammar
