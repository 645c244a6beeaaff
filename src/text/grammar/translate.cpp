#include "text/grammar/translate.h"

#include <charconv>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/json_schema.h"
#include "text/grammar/regex.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/utf8.h"

namespace quire::grammar {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string texts_to_ebnf(const Automaton& texts) {
  Ebnf ebnf;
  std::optional<std::string> text = ebnf.print(ebnf.spell(texts));
  if (!text) fail("no text satisfies it");
  return *std::move(text);
}

std::string regex_to_ebnf(std::string_view regex) { return texts_to_ebnf(compile_regex(regex)); }

SchemaOptions schema_options(const GrammarSpec& spec) {
  SchemaOptions options{.allow_additional_properties = !spec.disable_additional_properties};
  if (spec.whitespace_pattern.empty()) {
    // A model that is offered endless blanks may write them until its tokens run out.
    if (!spec.disable_any_whitespace) options.whitespace = compile_regex(R"( ?|\n( {0,24}|\t{0,8}))");
    return options;
  }
  if (spec.disable_any_whitespace) fail("`whitespace_pattern` contradicts `disable_any_whitespace`");
  try {
    options.whitespace = compile_regex(spec.whitespace_pattern) & compile_regex(R"([ \t\n\r]*)");
  } catch (const Error& error) {
    fail("`whitespace_pattern` cannot be enforced: {}", error.what());
  }
  if (options.whitespace->empty()) fail("`whitespace_pattern` matches nothing that JSON counts as whitespace");
  return options;
}

// Notes the tokens that a user's EBNF names, and refuses the extensions that XGrammar may not hold a reply to.
void inspect_ebnf(std::string_view ebnf, Translation& translation) {
  static const Pattern lexeme =
      Pattern::regex(R"(#[^\n]*+|"(?:[^"\\]|\\.)*+"|\[[^\]\n]*+\][ \t]*+::=|\[(?:[^\]\\]|\\.)*+\]|[\w.-]++\(?)");
  translation.named_text += ebnf;
  bool lists_tokens = false;
  for (auto found = lexeme.find(ebnf, 0); found; found = lexeme.find(ebnf, found->end)) {
    const std::string_view text = ebnf.substr(found->begin, found->end - found->begin);
    if (text == "Regex(") fail("the macro `Regex` is not enforced; write the pattern as rules");
    for (const std::string_view option : {"temperature", "max_tokens", "max_chars"}) {
      if (text.ends_with("::=") && text.find(option) != std::string_view::npos)
        fail("the option `{}` is not enforced", option);
    }
    if (text.ends_with('(')) lists_tokens = text.starts_with("Token");
    TokenId id = 0;
    if (lists_tokens && std::from_chars(text.begin(), text.end(), id).ec == std::errc())
      translation.named_tokens.insert(id);
  }
}

const Json& required(const Json& object, std::string_view key, Json::value_t type) {
  const Json* value = find_member(object, key);
  if (value == nullptr || value->type() != type) fail("`{}` must be a JSON {}", key, Json(type).type_name());
  return *value;
}

const std::string& required_text(const Json& object, std::string_view key) {
  return required(object, key, Json::value_t::string).get_ref<const std::string&>();
}

Json from_older_form(const Json& older) {
  Json tags = Json::array();
  for (const Json& structure : required(older, "structures", Json::value_t::array)) {
    const Json* schema = find_member(structure, "schema");
    if (schema == nullptr) fail("each of `structures` needs a `schema`");
    const Json content = {
        {"type", "json_schema"},
        {"json_schema", schema->is_string() ? parse_json(schema->get<std::string>(), "`schema`") : *schema}};
    tags.push_back({{"type", "tag"},
                    {"begin", required_text(structure, "begin")},
                    {"content", content},
                    {"end", required_text(structure, "end")}});
  }
  return {{"type", "triggered_tags"}, {"triggers", required(older, "triggers", Json::value_t::array)}, {"tags", tags}};
}

class TagTranslator {
 public:
  TagTranslator(const GrammarSpec& spec, Translation& translation)
      : options_(schema_options(spec)), translation_(translation) {}

  void visit(Json& node) {
    if (node.is_string()) translation_.named_text += node.get_ref<const std::string&>() + '\n';
    if (!node.is_structured()) return;
    const Json* type = find_member(node, "type");
    const std::string kind = type != nullptr && type->is_string() ? type->get<std::string>() : "";
    // XGrammar guesses the kind of a format that has no `type`.
    if (kind == "json_schema" || kind == "qwen_xml_parameter" || (kind.empty() && find_member(node, "json_schema"))) {
      node = {{"type", "grammar"},
              {"grammar", schema_format(node, kind == "qwen_xml_parameter" ? "qwen_xml" : "json")}};
    } else if (kind == "regex" || (kind.empty() && find_member(node, "pattern"))) {
      node = {{"type", "grammar"}, {"grammar", regex_to_ebnf(required_text(node, "pattern"))}};
    } else {
      if (const Json* syntax = find_member(node, "syntax"); syntax && *syntax != "ebnf")
        fail("`syntax` must be \"ebnf\"");
      if (find_member(node, "grammar")) inspect_ebnf(required_text(node, "grammar"), translation_);
      for (auto member = node.begin(); member != node.end(); ++member) {
        if (node.is_object() && member.key().starts_with("exclude")) continue;
        if (member->is_number_integer() && (node.is_array() || member.key() == "token"))
          translation_.named_tokens.insert(member->get<TokenId>());
        visit(*member);
      }
    }
  }

 private:
  std::string schema_format(const Json& format, std::string_view style) {
    SchemaOptions options = options_;
    options.style = &value_style(find_member(format, "style") ? required_text(format, "style") : style);
    translation_.named_text += fmt::format("{}\n{}\n{}\n{}\n", options.style->quote, options.style->before_key,
                                           options.style->before_value, options.style->after_value);
    if (find_member(format, "excludes")) {
      for (const Json& text : required(format, "excludes", Json::value_t::array)) {
        if (!text.is_string() || text == "") fail("`excludes` must hold strings that are not empty");
        options.excludes.push_back(text.get<std::string>());
      }
    }
    if (const Json* most = find_member(format, "max_whitespace_cnt")) {
      if (!most->is_number_integer() || *most < 0) fail("`max_whitespace_cnt` must be a whole number, 0 or more");
      if (options.whitespace) options.whitespace = options.whitespace->with_length({0, most->get<int64_t>()});
    }
    const Json* schema = find_member(format, "json_schema");
    if (schema == nullptr) fail("a json_schema format needs `json_schema`");
    return schema_to_ebnf(*schema, options);
  }

  SchemaOptions options_;
  Translation& translation_;
};

}  // namespace

Translation translate(const GrammarSpec& spec) {
  if (valid_utf8_prefix(spec.text) != spec.text.size()) fail("it is not UTF-8");
  // A schema or a grammar is often the content of a file.
  std::string_view file = spec.text;
  if (file.starts_with(kByteOrderMark)) file.remove_prefix(kByteOrderMark.size());

  Translation translation;
  switch (spec.kind) {
    case GrammarKind::json_schema:
      translation.text = schema_to_ebnf(parse_json(file, "it"), schema_options(spec));
      break;
    case GrammarKind::json_object:
      translation.text = schema_to_ebnf({{"type", "object"}}, schema_options(spec));
      break;
    case GrammarKind::regex:
      translation.text = regex_to_ebnf(spec.text);
      break;
    case GrammarKind::choice:
      translation.text = texts_to_ebnf(Automaton::one_of(spec.choices));
      break;
    case GrammarKind::ebnf:
      translation.text = file;
      inspect_ebnf(file, translation);
      break;
    case GrammarKind::structural_tag: {
      const Json tag = parse_json(file, "it");
      Json format =
          find_member(tag, "structures") ? from_older_form(tag) : required(tag, "format", Json::value_t::object);
      TagTranslator(spec, translation).visit(format);
      translation.is_structural_tag = true;
      translation.text = dump_json({{"type", "structural_tag"}, {"format", std::move(format)}});
      break;
    }
  }
  return translation;
}

}  // namespace quire::grammar
