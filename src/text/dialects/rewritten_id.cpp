#include "text/dialects/rewritten_id.h"

#include <algorithm>
#include <string>

#include "text/dialects/readers/cursor.h"

namespace quire::dialects {
namespace {

constexpr std::string_view kNamespace = "functions";

bool is_punctuation(char c) { return c == '_' || c == '-' || c == '.' || c == ':'; }

std::string without_punctuation(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, is_punctuation);
  return kept;
}

std::optional<std::string_view> find_tool(std::string_view spelling, const ToolIndex& tools) {
  if (const auto exact = tools.find(spelling); exact != tools.end()) return exact->first;
  const std::string bare = without_punctuation(spelling);
  std::optional<std::string_view> found;
  for (const auto& [name, types] : tools) {
    if (without_punctuation(name) != bare) continue;
    if (found) return std::nullopt;  // To guess between two tools could run the wrong one.
    found = name;
  }
  return found;
}

// A name may end in digits too. Punctuation shows where the index starts; with none, the longest name wins.
std::optional<SpeltCall> read_name_and_index(std::string_view text, const ToolIndex& tools) {
  const size_t digits = text.find_last_not_of("0123456789") + 1;
  if (digits > 0 && digits < text.size() && is_punctuation(text[digits - 1])) {
    if (const auto name = find_tool(text.substr(0, digits - 1), tools)) return SpeltCall{*name, text.substr(digits)};
  }
  constexpr size_t kLongestIndex = 6;
  for (size_t size = 0; size <= std::min(text.size() - digits, kLongestIndex); ++size) {
    const size_t end = text.size() - size;
    if (const auto name = find_tool(text.substr(0, end), tools)) return SpeltCall{*name, text.substr(end)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<SpeltCall> read_rewritten_id(std::string_view id, const ToolIndex& tools) {
  if (const auto exact = tools.find(id); exact != tools.end()) return SpeltCall{.name = exact->first};
  if (id.starts_with(kNamespace)) {
    std::string_view rest = id.substr(kNamespace.size());
    if (!rest.empty() && is_punctuation(rest.front())) rest.remove_prefix(1);
    if (const std::optional<SpeltCall> call = read_name_and_index(rest, tools)) return call;
  }
  return read_name_and_index(id, tools);
}

}  // namespace quire::dialects
