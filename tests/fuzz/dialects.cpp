// The part "reply", parsed whole and in pieces by the parsers that "tool parser" and "reasoning parser" name.

#include "base/json.h"
#include "fuzz/input.h"
#include "text/dialects/reply_parser.h"
#include "text/tokenizer/utf8.h"

namespace quire::fuzz {
namespace {

struct Parsed {
  std::string content;
  std::string reasoning;
  std::vector<std::pair<std::string, std::string>> calls;
  bool unfinished = false;

  bool operator==(const Parsed&) const = default;

  void add(const std::vector<ReplyEvent>& events) {
    using Kind = ReplyEvent::Kind;
    for (const auto& [kind, text, call, id] : events) {
      require(!text.empty() && valid_utf8_prefix(text) == text.size(), "an event is not whole text", text);
      if (kind == Kind::content) content += text;
      if (kind == Kind::reasoning) reasoning += text;
      if (kind == Kind::call_start) calls.emplace_back(text, "");
      if (kind != Kind::arguments) continue;
      require(call + 1 == std::ssize(calls), "arguments belong to an earlier call");
      calls.back().second += text;
    }
  }
};

}  // namespace

void run(const Input& input) {
  const ReplyFormat format(input["template"], input["tool parser"], input["reasoning parser"]);
  const Json tools = parse_json(input["tools"], "the tools");
  const std::string_view reply = input["reply"];
  const auto parse = [&](size_t piece) {
    ReplyParser parser(format, input["prompt"], &tools, !input["continues"].empty());
    Parsed parsed;
    require(accepted([&] {
              for (size_t at = 0; at < reply.size(); at += piece) parsed.add(parser.push(reply.substr(at, piece)));
              parsed.add(parser.finish());
            }),
            "a reply made the parser fail");
    parsed.unfinished = parser.unfinished_call();
    return parsed;
  };

  const Parsed whole = parse(reply.size());
  require(parse(1) == whole && parse(2 + reply.size() % 11) == whole, "the reply differs in pieces");
  for (const auto& call : whole.calls) {
    const bool is_json = call.second.starts_with('{') && accepted([&] { parse_json(call.second, "arguments"); });
    require(whole.unfinished || is_json, "a finished call's arguments are no JSON object", call.second);
  }
  format.forced_call_grammar(tools, "", true);
}

}  // namespace quire::fuzz
