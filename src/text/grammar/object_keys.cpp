#include "text/grammar/object_keys.h"

#include <span>

#include "base/json.h"
#include "text/tokenizer/utf8.h"

namespace quire::grammar {
namespace {

using Holds = SchemaDocument::Holds;

constexpr size_t kMaxKeyClasses = 64;
// XGrammar tries the whole vocabulary in each state of a key that may still become a member's.
constexpr size_t kMaxStatesForMemberNames = 48;

// Keys that are none of the members'. Where those are many, the keys that start like one are left out too.
Automaton other_than(const std::vector<Shape::Member>& members) {
  for (size_t kept = 32;; kept = kept * 2 / 3) {
    std::vector<std::string> whole;
    std::vector<std::string> starts;
    for (const Shape::Member& member : members) {
      const std::u32string codes = code_points(member.name);
      std::string& text = (codes.size() > kept ? starts : whole).emplace_back();
      for (const char32_t code : codes.substr(0, kept)) append_utf8(text, code);
    }
    const Automaton taken = Automaton::one_of(whole) | Automaton::one_of(starts).with_any_suffix();
    if (taken.states().size() <= kMaxStatesForMemberNames || kept == 1) return Automaton::any_text() - taken;
  }
}

class KeyFinder {
 public:
  KeyFinder(const Shape& object, SchemaDocument& document, ShapeFinder& finder)
      : object_(object), document_(document), finder_(finder) {
    for (const Json* schema : object.object_schemas) {
      if (const Json* names = document.find(*schema, "propertyNames", Holds::schema))
        allowed_ = allowed_ & strings_of(*names);
    }
  }

  ObjectKeys find(bool allow_others) {
    ObjectKeys keys;
    for (Shape::Member member : object_.members) {
      if (member.forbidden) continue;
      if (allowed_.matches(member.name)) {
        add_terms(member);
        keys.members.push_back(std::move(member));
      } else if (member.required) {
        keys.possible = false;
      }
    }
    if (!object_.listed) keys.others = others(allow_others);
    return keys;
  }

 private:
  // Keys to which the same patterns apply.
  struct KeyClass {
    Automaton names;
    Terms terms;
    std::set<const Json*> matched_in;
  };

  Automaton strings_of(const Json& schema) {
    Automaton strings;
    for (const Shape& shape : finder_.shapes({{&schema}})) {
      if (shape.type != JsonType::string) continue;
      const Count affordable{0, shape.size.most == Count::kUnbounded ? shape.size.most : shape.size.least + 64};
      strings = strings | shape.texts.with_length(shape.listed ? shape.size : shape.size & affordable);
    }
    document_.narrowed.emplace("propertyNames");
    return strings;
  }

  template <typename Visit>
  void for_each_pattern(const Json& schema, const Visit& visit) {
    const Json* patterns = document_.find(schema, "patternProperties", Holds::map);
    if (patterns == nullptr) return;
    for (const auto& entry : patterns->items()) {
      visit(document_.matching(schema, "patternProperties", entry.key(), Reading::surely_matches),
            document_.matching(schema, "patternProperties", entry.key(), Reading::possibly_matches), entry.value());
    }
  }

  // Adds `additionalProperties` and `unevaluatedProperties` for a key, given which schemas cover it.
  template <typename Covers>
  void add_fallbacks(Terms& terms, const Covers& covers) {
    const std::vector<const Json*>& schemas = object_.object_schemas;
    for (const Json* schema : schemas) {
      const Json* additional = document_.find(*schema, "additionalProperties", Holds::schema);
      if (additional != nullptr && !covers(*schema)) add_term(terms, {additional});
    }
    for (const auto& [fallback, first, last] : object_.unevaluated) {
      const auto evaluates = [&](const Json* schema) {
        return find_member(*schema, "additionalProperties") || covers(*schema);
      };
      if (std::ranges::none_of(std::span(schemas).subspan(first, last - first), evaluates)) add_term(terms, {fallback});
    }
  }

  void add_terms(Shape::Member& member) {
    document_.spend(object_.object_schemas.size());
    for (const Json* schema : object_.object_schemas) {
      for_each_pattern(*schema, [&](const Automaton&, const Automaton& possibly, const Json& value) {
        if (possibly.matches(member.name)) add_term(member.terms, {&value});
      });
    }
    add_fallbacks(member.terms,
                  [&](const Json& schema) { return finder_.covers(schema, member.name, Reading::surely_matches); });
  }

  std::vector<KeyClass> key_classes() {
    std::vector<KeyClass> classes = {{.names = allowed_}};
    for (const Json* schema : object_.object_schemas) {
      for_each_pattern(*schema, [&](const Automaton& surely, const Automaton& possibly, const Json& value) {
        std::vector<KeyClass> split;
        for (KeyClass& outside : classes) {
          document_.spend(20 * outside.names.states().size());
          KeyClass inside{outside.names & surely, outside.terms, outside.matched_in};
          add_term(inside.terms, {&value});
          inside.matched_in.insert(schema);
          outside.names = outside.names - possibly;
          if (!outside.names.empty()) split.push_back(std::move(outside));
          if (!inside.names.empty()) split.push_back(std::move(inside));
        }
        if (split.size() > kMaxKeyClasses) document_.reject(*schema, "patternProperties", "has too many patterns");
        classes = std::move(split);
      });
    }
    return classes;
  }

  std::vector<ObjectKeys::Others> others(bool allow_others) {
    const bool describes_keys = std::ranges::any_of(object_.object_schemas, [](const Json* schema) {
      return find_member(*schema, "properties") || find_member(*schema, "patternProperties");
    });
    std::vector<ObjectKeys::Others> found;
    for (KeyClass& keys : key_classes()) {
      add_fallbacks(keys.terms, [&](const Json& schema) { return keys.matched_in.contains(&schema); });
      const bool wanted = !describes_keys || !keys.matched_in.empty() || (allow_others && !keys.terms.empty());
      if (!wanted || std::ranges::any_of(keys.terms, [](Term term) { return *term.node == false; })) continue;
      found.push_back(
          {object_.members.empty() ? keys.names : keys.names & other_than(object_.members), std::move(keys.terms)});
    }
    return found;
  }

  const Shape& object_;
  SchemaDocument& document_;
  ShapeFinder& finder_;
  Automaton allowed_ = Automaton::any_text();
};

}  // namespace

ObjectKeys find_object_keys(const Shape& object, bool allow_others, SchemaDocument& document, ShapeFinder& finder) {
  return KeyFinder(object, document, finder).find(allow_others);
}

}  // namespace quire::grammar
