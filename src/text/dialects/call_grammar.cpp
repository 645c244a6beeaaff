#include "text/dialects/call_grammar.h"

#include <algorithm>

#include "base/error.h"
#include "text/dialects/call_formats.h"
#include "text/dialects/readers/cursor.h"
#include "text/dialects/tool_index.h"

namespace quire {
namespace {

using namespace dialects;

constexpr std::string_view kBlanks = R"([ \t\r\n]*)";
constexpr std::string_view kAnyWord = R"([^ \t\r\n<>\[\](){}"',`]+)";

const ToolDialect& dialect_of(const ReplyFormat& format) {
  if (format.tools() == nullptr)
    fail(ErrorKind::unsupported, "a call cannot be enforced: the model has no format for tool calls");
  return *format.tools();
}

// The functions among `tools` that are strict, and the rest.
std::pair<std::vector<Function>, std::vector<Function>> by_strictness(const Json& tools) {
  std::vector<Function> strict;
  std::vector<Function> loose;
  for (const Json& tool : tools) {
    const Json* function = find_member(tool, "function");
    const Json* name = function != nullptr ? find_member(*function, "name") : nullptr;
    if (name == nullptr || !name->is_string()) continue;
    const Json* flag = find_member(*function, "strict");
    (flag != nullptr && *flag == true ? strict : loose)
        .push_back({name->get_ref<const std::string&>(), find_member(*function, "parameters")});
  }
  return {std::move(strict), std::move(loose)};
}

CallFormats free_calls(const ToolDialect& dialect, std::span<const Function> strict, std::span<const Function> loose) {
  CallFormats formats(dialect, true);
  for (const Function& function : strict) formats.add_tool(function.name, function.parameters, true);
  for (const Function& function : loose) formats.add_tool(function.name, nullptr, false);
  return formats;
}

Json calls_in_forms(CallFormats& formats, const ToolDialect& dialect, bool parallel, bool only_forced) {
  Formats forms;
  for (const CallForm& form : dialect.forms) {
    if (form.forced || !only_forced) forms.push_back(formats.calls(form, parallel && dialect.parallel));
  }
  return any_of(std::move(forms));
}

std::string escaped(std::string_view text) {
  std::string regex;
  for (const char c : text) {
    if (std::string_view("\\^$.|?*+()[]{}").find(c) != std::string_view::npos) regex += '\\';
    regex += c;
  }
  return regex;
}

// Builds a regex that matches wherever ReplyParser would start a call, or a little before. Free text has no match, so
// only the grammar of a call can write one.
class CallStarts {
 public:
  explicit CallStarts(const ReplyFormat& format) : dialect_(*format.tools()), framing_(dialect_.framing) {
    if (const ReasoningFormat* reasoning = format.reasoning()) {
      framing_.insert(framing_.end(), reasoning->framing.begin(), reasoning->framing.end());
      framing_.insert(framing_.end(), reasoning->closes.begin(), reasoning->closes.end());
      if (!reasoning->answer_open.empty()) framing_.push_back(reasoning->answer_open);
    }
  }

  // For the text that starts the reply, or that follows a call.
  std::string regex(bool after_call) const {
    std::vector<std::string> starts;
    std::vector<std::string> message_starts = {"^"};
    for (const Pattern marker : framing_) message_starts.push_back(loosely(marker));
    for (const CallForm& form : dialect_.forms) {
      const std::string head = loosely(form.head);
      const bool has_name = form.head.find("{name}") != Pattern::npos;
      const std::string lead = fmt::format("{}{}{}", loosely(form.open), form.open.empty() ? "" : kBlanks, head);
      const std::string brace = has_name ? "" : fmt::format(R"({}\{{)", kBlanks);
      if (form.unmarked) {
        starts.push_back(
            fmt::format("{}{}{}{}{}", either(message_starts), kBlanks, lead, brace, has_name ? "" : keys()));
      } else {
        starts.push_back(own_tag(form).empty() ? lead + brace : escaped(own_tag(form)));
      }
      // With nothing to close the calls, the next needs no opening.
      if (after_call && form.close.empty() && !form.open.empty())
        starts.push_back(fmt::format("^{0}({1})?{0}{2}{3}", kBlanks, loosely(form.separator), head, brace));
      if (after_call && form.close.empty() && form.unmarked && !trimmed(form.separator).empty())
        starts.push_back(fmt::format("^{0}{1}{0}{2}{3}", kBlanks, loosely(form.separator), head, brace));
    }
    return either(starts);
  }

 private:
  static std::string either(std::vector<std::string> options) {
    std::ranges::sort(options);
    options.erase(std::unique(options.begin(), options.end()), options.end());
    std::string regex;
    for (const std::string& option : options) regex += (regex.empty() ? "(" : "|") + option;
    return regex + ')';
  }

  // The tag that a form starts with, if nothing else does. A model that writes it means to call, and is then led
  // through the rest rather than stopped at its end.
  std::string_view own_tag(const CallForm& form) const {
    const Pattern lead = trimmed(form.open.empty() ? form.head : form.open);
    if (form.unmarked || !(lead.starts_with('<') || lead.starts_with('['))) return {};
    const Pattern tag = lead.substr(0, lead.find(lead[0] == '<' ? '>' : ']') + 1);
    const bool frames = std::ranges::any_of(framing_, [&](Pattern marker) { return marker.starts_with(tag); });
    return frames || tag.find('{') != Pattern::npos ? Pattern() : tag;
  }

  // As Lookahead::pattern reads it.
  static std::string loosely(Pattern pattern) {
    pattern = trimmed(pattern);
    std::string regex;
    for (size_t i = 0; i < pattern.size(); ++i) {
      const char c = pattern[i];
      if (c == '{') {
        const Pattern hole = pattern.substr(i, pattern.find('}', i) + 1 - i);
        regex += hole == "{skip}" ? "[^\\n]*" : fmt::format("{}{}", kBlanks, kAnyWord);
        i += hole.size() - 1;
        continue;
      }
      if (is_space(c) || (i > 0 && (c == '<' || c == '['))) regex += kBlanks;
      if (!is_space(c)) regex += c == '"' ? "[\"']" : escaped({&c, 1});
    }
    return regex;
  }

  // An answer may be JSON too. With no marker, an object is a call only if it has a name and arguments.
  std::string keys() const {
    const auto key = [](std::string_view names) { return fmt::format("[\"']*({})[\"']*{}[:=]", names, kBlanks); };
    const std::string arguments = key(fmt::format("arguments|parameters|{}", dialect_.arguments_key));
    return fmt::format(R"({0}({1}[^{{}}]*)?({2}[^{{}}]*{3}|{3}[\s\S]*{2}))", kBlanks, key("id|type"),
                       key(dialect_.name_key), arguments);
  }

  const ToolDialect& dialect_;
  std::vector<Pattern> framing_;
};

Json answer_format(const GrammarSpec& answer) {
  if (answer.kind == GrammarKind::json_object) return node("json_schema", "json_schema", R"({"type": "object"})");
  if (answer.kind == GrammarKind::json_schema) return node("json_schema", "json_schema", answer.text);
  if (answer.kind == GrammarKind::regex) return regex(answer.text);
  if (answer.kind == GrammarKind::ebnf) return node("grammar", "grammar", answer.text);
  if (answer.kind == GrammarKind::structural_tag) return node("structural_tag", "text", answer.text);
  Formats choices;
  for (const std::string& choice : answer.choices) choices.push_back(fixed(choice));
  return any_of(std::move(choices));
}

}  // namespace

GrammarSpec ReplyFormat::forced_call_grammar(const Json& tools, std::string_view name, bool parallel_calls) const {
  CallFormats formats(dialect_of(*this), false);
  for (const Function& function : list_functions(tools)) {
    if (name.empty() || function.name == name) formats.add_tool(function.name, function.parameters, true);
  }
  if (formats.empty() && name.empty()) fail("`tool_choice` requires a call, but `tools` has no function");
  if (formats.empty()) fail("`tool_choice` names the function '{}', which is not in `tools`", name);
  // As in OpenAI's API, a named function is called once.
  return formats.finish(calls_in_forms(formats, *tools_, parallel_calls && name.empty(), true));
}

std::optional<GrammarSpec> strict_call_grammar(const ReplyFormat& format, const Json& tools, bool parallel_calls,
                                               bool forbid_others) {
  const auto [strict, loose] = by_strictness(tools);
  if (strict.empty() && !forbid_others) return std::nullopt;
  const ToolDialect& dialect = dialect_of(format);
  CallFormats formats = free_calls(dialect, strict, loose);
  const auto text = [&](bool after_call) {
    Json any_text = node("any_text", "excludes_pattern", CallStarts(format).regex(after_call));
    any_text["special_tokens"] = true;
    return any_text;
  };
  Json calls = calls_in_forms(formats, dialect, parallel_calls, false);
  // A reply that may have one call ends with it. A model that was stopped in a second would write nonsense.
  if (!parallel_calls || !dialect.parallel) return formats.finish(sequence({text(false), maybe(std::move(calls))}));
  return formats.finish(sequence({text(false), node("star", "content", sequence({std::move(calls), text(true)}))}));
}

GrammarSpec call_or_answer_grammar(const ReplyFormat& format, const Json& tools, bool parallel_calls,
                                   const GrammarSpec& answer) {
  const auto [strict, loose] = by_strictness(tools);
  const ToolDialect& dialect = dialect_of(format);
  CallFormats formats = free_calls(dialect, strict, loose);
  const std::string_view header = format.reasoning() != nullptr ? format.reasoning()->answer_header : "";
  Formats replies = {sequence({maybe(fixed(header)), answer_format(answer)})};
  if (!formats.empty()) replies.push_back(calls_in_forms(formats, dialect, parallel_calls, true));
  GrammarSpec spec = formats.finish(any_of(std::move(replies)));
  spec.disable_any_whitespace = answer.disable_any_whitespace;
  spec.disable_additional_properties = answer.disable_additional_properties;
  spec.whitespace_pattern = answer.whitespace_pattern;
  return spec;
}

}  // namespace quire
