#include "text/grammar/schema/notation.h"

#include "base/error.h"
#include "base/json.h"

namespace quire::grammar {
namespace {

using Newlines = Notation::List::Newlines;

Notation tags(const char* before_key, const char* before_value, const char* after_value) {
  Notation notation;
  notation.list = Notation::List{before_key, before_value, before_value, after_value, "", Newlines::anywhere};
  return notation;
}

Notation named(const std::string& name) {
  if (name == "json") return {};
  if (name == "python") return {.json_words = false, .python_words = true};
  if (name == "gemma") return {.quote = "<|\"|>"};
  if (name == "bare") return {.bare = true};
  if (name == "qwen_xml") return tags("<parameter=", ">", "</parameter>");
  if (name == "minimax_xml") return tags("<parameter name=\"", "\">", "</parameter>");
  if (name == "glm_xml") return tags("<arg_key>", "</arg_key><arg_value>", "</arg_value>");
  fail("the `style` \"{}\" is not one of json, python, gemma, bare, qwen_xml, minimax_xml, glm_xml", name);
}

Notation::List list_of(const Json& fields) {
  Notation::List list;
  list.before_key = fields.value("before_key", "");
  list.before_value = fields.value("before_value", "");
  list.before_text = fields.value("before_text", "");
  list.after_value = fields.value("after_value", "");
  list.separator = fields.value("separator", "");
  list.newlines = fields.value("own_lines", false) ? Newlines::around_values : Newlines::none;
  list.cdata = fields.value("cdata", false);
  list.not_text = fields.value("not_text", list.not_text);
  list.others_not_text = fields.value("others_not_text", "");
  // A key must be found again in what has been written, to tell whether it repeats.
  const bool keys_stand_out = list.separator.find_first_not_of(", \n") == std::string::npos &&
                              (list.before_key.empty() || list.before_key[0] == '<') &&
                              list.before_value.find_first_of("=<>\"") == 0 &&
                              (!list.before_key.empty() || list.before_value[0] != '"') &&
                              (list.before_key.empty() || list.before_value[0] != '=') &&
                              (list.before_text.empty() || list.before_text[0] == list.before_value[0]);
  if (!keys_stand_out) fail("the markers of the `style` do not set its keys apart");
  return list;
}

void take_elements(const Json& places, const std::string& marker, Notation& notation) {
  const auto checked = [&](const Json& index) {
    if (!index.is_number_unsigned() || index >= places.size()) fail("the `style` names an element that it lacks");
    return index.get<int>();
  };
  if (marker.find_first_of(", \t\r\n") == 0 || marker.empty() || !places.is_array() ||
      std::ssize(places) <= Notation::kOutermostElement) {
    fail("a `style` with `elements` needs a `marker` and a list of at least two");
  }
  for (const Json& place : places) {
    Notation::Element& element = notation.elements.emplace_back(Notation::Element{place.at("types"),
                                                                                  place.at("not_text"),
                                                                                  place.at("empty"),
                                                                                  {},
                                                                                  checked(place.at("others")),
                                                                                  checked(place.at("items"))});
    for (const auto& [key, index] : place.at("members").items()) element.members[key] = checked(index);
  }
  notation.list = Notation::List{marker + '<', ">", ">", marker};
}

}  // namespace

Notation Notation::of(const Json& style) {
  if (style.is_string()) return named(style.get<std::string>());
  Notation notation;
  try {
    notation.quote = style.value("quote", notation.quote);
    notation.python_words = style.value("python_words", false);
    if (const Json* list = find_member(style, "list")) notation.list = list_of(*list);
    if (const Json* places = find_member(style, "elements"))
      take_elements(*places, style.value("marker", ""), notation);
  } catch (const Json::exception&) {
    fail("`style` must be the name of one");
  }
  // No text can then run into its closing quote.
  const bool is_tag = notation.quote.rfind('<') == 0 && notation.quote.ends_with('>');
  if (!notation.has_escapes() && !is_tag) fail("the `quote` of a `style` must be a tag");
  return notation;
}

std::string Notation::markers() const {
  if (!list) return quote + '\n';
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{}", quote, list->before_key, list->before_value, list->before_text,
                     list->after_value, list->cdata ? "<![CDATA[]]>\n" : "");
}

}  // namespace quire::grammar
