#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/modules/plugins.h"
#include "text/grammar/grammar.h"
#include "text/grammar/reasoning.h"

namespace quire {

enum class ReasoningStart { undecided, open, closed };

// How a model writes tool calls and reasoning. It points into constant tables, so copies are cheap. A
// default-constructed one takes everything for content.
class ReplyFormat {
 public:
  ReplyFormat() = default;

  // `tool_parser` and `reasoning_parser` are the flags' values: a name, "none", or "auto" or empty to detect the format
  // from `chat_template`. An unknown name fails with the list of known ones.
  ReplyFormat(std::string_view chat_template, std::string_view tool_parser, std::string_view reasoning_parser,
              const Plugins& plugins = {});

  // Null where the model has none.
  const ToolDialect* tools() const { return tools_; }
  const ReasoningFormat* reasoning() const { return reasoning_; }
  // For the log; "none" where the model has none.
  std::string_view tools_name() const;
  std::string_view reasoning_name() const;

  // Whether the parser needs the special token with this text, which must then survive `skip_special_tokens`.
  // `with_tools` says whether tool calls are being parsed.
  bool needs_special_token(std::string_view text, bool with_tools) const;

  // Whether `text` holds a marker that ends reasoning.
  bool closes_reasoning(std::string_view text) const;

  // The grammar of a reply that is only tool calls: to `name`, or where that is empty to any of `tools`, which are in
  // OpenAI's chat shape. Fails where there is no tool dialect or no such tool.
  GrammarSpec forced_call_grammar(const Json& tools, std::string_view name, bool parallel_calls) const;

  // Where the rendered `prompt` leaves the reasoning. `continues` says that it ends inside the assistant's message.
  ReasoningStart reasoning_start(std::string_view prompt, bool continues) const;

  // What stands between the rendered `prompt` and the answer, or with `before_calls` whatever message comes next: the
  // rule for constrain_after_reasoning. Nothing where the answer starts at once.
  std::optional<ReasoningRule> reasoning_rule(std::string_view prompt, bool before_calls, bool continues = false) const;

 private:
  const ToolDialect* tools_ = nullptr;
  const ReasoningFormat* reasoning_ = nullptr;
};

// What --tool-call-parser and --reasoning-parser accept, besides "auto" and "none".
std::vector<std::string_view> tool_parser_names();
std::vector<std::string_view> reasoning_parser_names();

}  // namespace quire
