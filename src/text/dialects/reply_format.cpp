#include "text/dialects/reply_format.h"

#include <algorithm>

#include "base/error.h"
#include "text/dialects/readers/cursor.h"
#include "text/dialects/records.h"

namespace quire {
namespace {

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// The plugins' come first.
template <typename Record>
std::vector<const Record*> candidates(std::span<const Record> own, std::vector<const Record*> added = {}) {
  for (const Record& record : own) added.push_back(&record);
  return added;
}

template <typename Record>
std::vector<std::string_view> all_names(const std::vector<const Record*>& records) {
  std::vector<std::string_view> names;
  for (const Record* record : records) names.insert(names.end(), record->names.begin(), record->names.end());
  std::ranges::sort(names);
  return names;
}

template <typename Record>
const Record* choose(const std::vector<const Record*>& records, std::string_view name, std::string_view flag,
                     std::string_view chat_template) {
  if (name == "none") return nullptr;
  const bool detects = name.empty() || name == "auto";
  const auto shown = [&](const std::vector<std::string_view>& clues) {
    return std::ranges::all_of(clues, [&](std::string_view clue) { return contains(chat_template, clue); });
  };
  for (const Record* record : records) {
    if (detects ? std::ranges::any_of(record->clues, shown) : std::ranges::count(record->names, name) > 0)
      return record;
  }
  if (detects) return nullptr;
  std::string known = "auto, none";
  for (const std::string_view each : all_names(records)) known += fmt::format(", {}", each);
  fail(ErrorKind::unsupported, "{} '{}' is not a format that Quire reads; it takes {}", flag, name, known);
}

// Where the last of any of `markers` ends, or 0.
size_t last_end(std::string_view text, std::span<const Pattern> markers) {
  size_t end = 0;
  for (const Pattern marker : markers) {
    const std::string_view tag = dialects::trimmed(marker);
    if (const size_t at = text.rfind(tag); at != std::string_view::npos) end = std::max(end, at + tag.size());
  }
  return end;
}

}  // namespace

ReplyFormat::ReplyFormat(std::string_view chat_template, std::string_view tool_parser,
                         std::string_view reasoning_parser, const Plugins& plugins)
    : tools_(
          choose(candidates(tool_dialects(), plugins.tool_dialects), tool_parser, "--tool-call-parser", chat_template)),
      reasoning_(choose(candidates(reasoning_formats(), plugins.reasoning_formats), reasoning_parser,
                        "--reasoning-parser", chat_template)) {}

std::string_view ReplyFormat::tools_name() const { return tools_ != nullptr ? tools_->names[0] : "none"; }

std::string_view ReplyFormat::reasoning_name() const { return reasoning_ != nullptr ? reasoning_->names[0] : "none"; }

bool ReplyFormat::needs_special_token(std::string_view text, bool with_tools) const {
  const auto in_any = [&](std::span<const Pattern> markers) {
    return std::ranges::any_of(markers, [&](Pattern marker) { return contains(marker, text); });
  };
  if (reasoning_ != nullptr &&
      (in_any(reasoning_->opens) || in_any(reasoning_->closes) || in_any(reasoning_->framing) ||
       in_any({{reasoning_->answer_open, reasoning_->answer_close}}))) {
    return true;
  }
  if (tools_ == nullptr || !with_tools) return false;
  if (tools_->xml_escapes && in_any({{kCdataOpen, kCdataClose}})) return true;
  return in_any(tools_->framing) || in_any({{tools_->quote, tools_->key, tools_->value_end}}) ||
         std::ranges::any_of(tools_->forms, [&](const CallForm& form) {
           return in_any({{form.open, form.head, form.tail, form.separator, form.close}});
         });
}

bool ReplyFormat::closes_reasoning(std::string_view text) const {
  return reasoning_ != nullptr && last_end(text, reasoning_->closes) > 0;
}

ReasoningStart ReplyFormat::reasoning_start(std::string_view prompt, bool continues) const {
  if (reasoning_ == nullptr) return ReasoningStart::undecided;
  prompt = dialects::trimmed(prompt);
  const size_t opened = last_end(prompt, reasoning_->opens);
  const size_t closed = last_end(prompt, reasoning_->closes);
  // A marker further back may be an earlier turn's, or the user's.
  const size_t last = std::max(opened, closed);
  if (last > 0 && (continues || last == prompt.size())) {
    return opened > closed ? ReasoningStart::open : ReasoningStart::closed;
  }
  if (continues) return ReasoningStart::closed;
  return reasoning_->starts_open ? ReasoningStart::open : ReasoningStart::undecided;
}

std::optional<ReasoningRule> ReplyFormat::reasoning_rule(std::string_view prompt, bool before_calls,
                                                         bool continues) const {
  const ReasoningStart start = reasoning_start(prompt, continues);
  if (reasoning_ == nullptr || start == ReasoningStart::closed) return std::nullopt;
  return ReasoningRule{.start = std::string(start == ReasoningStart::open ? "" : reasoning_->opens[0]),
                       .end = fmt::format("{}{}{}", reasoning_->closes[0], reasoning_->next_message,
                                          before_calls ? "" : reasoning_->answer_header)};
}

std::vector<std::string_view> tool_parser_names() { return all_names(candidates(tool_dialects())); }

std::vector<std::string_view> reasoning_parser_names() { return all_names(candidates(reasoning_formats())); }

}  // namespace quire
