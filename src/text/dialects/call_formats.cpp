#include "text/dialects/call_formats.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/dialects/element_style.h"
#include "text/dialects/readers/cursor.h"
#include "text/dialects/readers/literal_reader.h"
#include "text/dialects/tool_index.h"

namespace quire::dialects {
namespace {

constexpr std::string_view kNameHole = "{name}";
constexpr std::string_view kKeyHole = "{key}";
constexpr std::string_view kTypeHole = "{type}";  // The grammar fills it.

// A regex for the bare texts that the parser might read as another of `types` than a string. Empty for none.
std::string not_text(Types types) {
  if ((types & ~kNull) == kString) return "";
  if ((types & kString) == 0) return R"([\s\S]*)";
  std::string literals = R"("[\s\S]*")";
  if ((types & kArray) != 0) literals += R"(|\[[\s\S]*\])";
  if ((types & kObject) != 0) literals += R"(|\{[\s\S]*\})";
  if ((types & kBoolean) != 0) literals += "|[tT]rue|[fF]alse";
  if ((types & kNull) != 0) literals += "|null|None";
  if ((types & kInteger) != 0) literals += "|-?(0|[1-9][0-9]*)";
  if ((types & kFraction) != 0) literals += R"(|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?)";
  return fmt::format(R"([ \t\r\n]*({})[ \t\r\n]*)", literals);
}

}  // namespace

Json node(std::string_view type, std::string_view key, Json value) {
  Json format;
  format["type"] = type;
  format[key] = std::move(value);
  return format;
}

Json fixed(std::string_view text) { return node("const_string", "value", text); }
Json regex(std::string_view pattern) { return node("regex", "pattern", pattern); }
Json maybe(Json content) { return node("optional", "content", std::move(content)); }

Json any_of(Formats options) {
  return options.size() == 1 ? std::move(options[0]) : node("or", "elements", std::move(options));
}

Json sequence(Formats parts) {
  static const Json nothing = fixed("");
  std::erase(parts, nothing);
  if (parts.empty()) return nothing;
  return parts.size() == 1 ? std::move(parts[0]) : node("sequence", "elements", std::move(parts));
}

CallFormats::CallFormats(const ToolDialect& dialect, bool is_free) : dialect_(dialect), is_free_(is_free) {
  if (is_free) {
    Json any = arguments("", {{"type", "object"}});
    if (!dialect.key.empty()) any["style"]["list"] = tagged_list("", any["json_schema"], false);
    any_arguments_ = define(std::move(any));
  }
  // Inkling writes no spaces.
  const std::string_view gap = is_free ? "( ?|\n {0,12})" : " ?";
  std::string before = fmt::format(R"(\{{{})", is_free ? gap : "");
  if (!dialect.id_key.empty()) before += fmt::format(R"(("{1}":{0}"[0-9]{{1,6}}",{0})?)", gap, dialect.id_key);
  if (is_free) before += fmt::format(R"(("type":{0}"function",{0})?)", gap);
  if (!dialect.name_key.empty()) before += fmt::format(R"("{}":{})", dialect.name_key, gap);
  before_name_ = define(regex(before));
  const std::string keys = fmt::format("{}{}", dialect.arguments_key, is_free ? "|arguments|parameters" : "");
  after_name_ =
      define(regex(fmt::format("{}:{}", dialect.name_key.empty() ? "" : fmt::format(",{}\"({})\"", gap, keys), gap)));
}

Json CallFormats::define(Json format) {
  definitions_.push_back(std::move(format));
  return node("ref", "name", std::to_string(definitions_.size() - 1));
}

void CallFormats::add_tool(std::string_view name, const Json* parameters, bool is_held) {
  if (!is_held) return tools_.push_back({name, any_arguments_});
  Json schema = parameters != nullptr ? *parameters : Json::object();
  if (!schema.is_object() || (allowed_types(schema, schema) & kObject) == 0)
    fail("the parameters of tool '{}' must be the schema of an object", name);
  if (parameters == nullptr) schema["additionalProperties"] = false;  // OpenAI: it then takes no parameters.
  schema["type"] = "object";
  Json format = arguments(name, std::move(schema));
  if (!dialect_.key.empty()) format["style"]["list"] = tagged_list(name, format["json_schema"], true);
  tools_.push_back(Tool{name, define(std::move(format))});
}

Json CallFormats::arguments(std::string_view name, Json schema) const {
  Json format = node("json_schema", "json_schema", std::move(schema));
  format["title"] = fmt::format("tool '{}'", name);
  if (dialect_.writes_json()) return format;
  if (!dialect_.marker.empty()) {
    Json style = element_style(dialect_, name, format["json_schema"]);
    format["style"] = std::move(style);
    return format;
  }
  Json& style = format["style"];
  if (!dialect_.quote.empty()) {
    style["quote"] = dialect_.quote;
    return format;
  }
  // Templates teach True and None as well as true and null.
  style["python_words"] = true;
  if (dialect_.key.empty()) {
    style["list"]["before_value"] = "=";
    style["list"]["separator"] = ", ";
  } else if (dialect_.value_on_own_line) {
    // The parser ends a value at these too, since Qwen's models at times leave its closing tag out.
    format["excludes"] = Formats{dialect_.key.substr(0, dialect_.key.find('{')), first_tag(dialect_.forms[0].tail)};
  }
  return format;
}

Json CallFormats::tagged_list(std::string_view name, const Json& schema, bool is_held) const {
  const size_t key = dialect_.key.find(kKeyHole);
  const Pattern after_key = dialect_.key.substr(key + kKeyHole.size());
  const size_t type = after_key.find('{');
  const bool names_types = after_key.find(kTypeHole) != Pattern::npos;
  const auto before_value = [&](std::string_view filling) {
    std::string text(after_key);
    return type == Pattern::npos ? text : text.replace(type, after_key.find('}') + 1 - type, filling);
  };
  Json list;
  list["before_key"] = dialect_.key.substr(0, key);
  list["before_value"] = before_value(names_types ? kTypeHole : "false");
  list["before_text"] = before_value(names_types ? "string" : "true");
  list["after_value"] = dialect_.value_end;
  list["own_lines"] = dialect_.value_on_own_line;
  list["cdata"] = dialect_.xml_escapes;
  if (!is_held) return list;

  // Unless the tag says which type a value has, the parser goes by these.
  Json tools = Json::array();
  Json& function = tools.emplace_back()["function"];
  function["name"] = name;
  function["parameters"] = schema;
  const ParameterTypes types = index_tools(&tools, true).begin()->second;
  for (const auto& [declared, allowed] : types.declared) {
    require_readable(dialect_.key.substr(key), name, declared);
    if (type == Pattern::npos && (allowed & kString) != 0) list["not_text"][declared] = not_text(allowed);
  }
  if (const Json* required = find_member(schema, "required"); required != nullptr && required->is_array()) {
    for (const Json& each : *required) {
      if (each.is_string()) require_readable(dialect_.key.substr(key), name, each.get<std::string>());
    }
  }
  if (type != Pattern::npos) return list;
  if (types.others != kAnyType && find_member(schema, "patternProperties")) {
    fail(
        "tool '{}' cannot be enforced: the {} format cannot tell `patternProperties` from typed `additionalProperties`",
        name, dialect_.names[0]);
  }
  list["others_not_text"] = not_text(types.others);
  return list;
}

// `pattern` with its holes filled.
Json CallFormats::fill(Pattern pattern, std::string_view name) const {
  Formats parts;
  std::string text;
  for (size_t open = pattern.find('{'); open != Pattern::npos; open = pattern.find('{')) {
    text += pattern.substr(0, open);
    const Pattern from_hole = pattern.substr(open);
    const std::string_view hole = from_hole.substr(0, from_hole.find('}') + 1);
    pattern = from_hole.substr(hole.size());
    if (hole == kNameHole) {
      require_readable(from_hole, name, name);
      text += name;
      continue;
    }
    parts.push_back(fixed(std::exchange(text, {})));
    if (hole == "{skip}") {
      Json& skip = parts.emplace_back(node("any_text", "excludes", Formats{"\n", pattern}));
      skip["excludes_pattern"] = "^[^ <]";  // It must not lengthen the name before it.
      skip["max_chars"] = 48;
    } else if (hole == "{id}") {
      parts.push_back(regex(dialect_.id == CallId::nine_characters ? "[a-zA-Z0-9]{9}" : "[a-zA-Z0-9_-]{1,64}"));
    } else {
      parts.push_back(regex(hole == "{index}" ? "[0-9]{1,6}" : "[a-z]{1,16}"));
    }
  }
  parts.push_back(fixed(text += pattern));
  return sequence(std::move(parts));
}

// Fails unless the parser reads `filling` back from the hole that `pattern` starts with.
void CallFormats::require_readable(Pattern pattern, std::string_view tool, std::string_view filling) const {
  const size_t after = pattern.find('}') + 1;
  pattern = pattern.substr(0, std::min(pattern.find('{', after), pattern.size()));
  const std::string text = fmt::format("{}{}\n", filling, pattern.substr(after));
  const Lookahead read = Lookahead({.text = text, .ended = true}).pattern(pattern);
  if (!read.matched() || (read.name != filling && read.key != filling)) {
    fail("tool '{}' cannot be enforced: the {} format cannot write the name '{}'", tool, dialect_.names[0], filling);
  }
}

Json CallFormats::envelope(std::span<const Tool> tools) const {
  Formats options;
  for (const Tool& tool : tools)
    options.push_back(sequence({fixed(json_string(tool.name)), after_name_, tool.arguments}));
  return sequence({before_name_, any_of(std::move(options)), is_free_ ? regex(R"(( ?|\n {0,12})\})") : fixed("}")});
}

// What the calls have in common stands once, before the choice of names.
Json CallFormats::calls(const CallForm& form, bool parallel) {
  const size_t name = std::min(form.head.find(kNameHole), form.head.size());
  Formats options;
  if (name == form.head.size()) {
    options.push_back(envelope(tools_));
  } else {
    for (const Tool& tool : tools_) {
      options.push_back(sequence({fill(form.head.substr(name), tool.name),
                                  form.codec == Codec::envelope ? envelope({&tool, 1}) : tool.arguments}));
    }
  }
  Formats parts = {fill(form.head.substr(0, name), "")};
  parts.push_back(any_of(std::move(options)));
  parts.push_back(fixed(fmt::format("{}{}", form.codec == Codec::keywords ? ")" : "", form.tail)));
  const Json call = define(sequence(std::move(parts)));
  const Json more = parallel ? node("star", "content", sequence({fixed(form.separator), call})) : fixed("");
  return sequence({fixed(form.open), call, more, fixed(form.close)});
}

// It is joined as text, since adding to a JSON object takes time in its size.
GrammarSpec CallFormats::finish(const Json& format) const {
  std::string text = R"({"type":"structural_tag","format":)" + dump_json(format) + R"(,"definitions":{)";
  for (size_t i = 0; i < definitions_.size(); ++i)
    text += fmt::format(R"({}"{}":{})", i == 0 ? "" : ",", i, dump_json(definitions_[i]));
  return {.kind = GrammarKind::structural_tag, .text = std::move(text += "}}")};
}

}  // namespace quire::dialects
