#include "verify/reply_difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/json.h"

namespace quire::verify {
namespace {

constexpr std::array<std::string_view, 7> kVolatile = {"id",           "call_id", "created", "created_at",
                                                       "completed_at", "model",   "usage"};
constexpr size_t kQuotedBytes = 24;

struct Difference {
  std::string path;
  const Json* saved = nullptr;  // Null where that side has no such value.
  const Json* rerun = nullptr;
  std::optional<size_t> index;  // In the outermost list on the path.
};

std::optional<Difference> first_difference(const Json& saved, const Json& rerun, const std::string& path) {
  if (saved.is_object() && rerun.is_object()) {
    for (const auto& [key, value] : saved.items()) {
      if (value.is_null() || std::ranges::count(kVolatile, key) > 0) continue;
      const std::string member = path.empty() ? key : fmt::format("{}.{}", path, key);
      const Json* other = find_member(rerun, key);
      if (other == nullptr) return Difference{member, &value};
      if (auto difference = first_difference(value, *other, member)) return difference;
    }
    return std::nullopt;
  }
  if (!saved.is_array() || !rerun.is_array()) {
    return saved == rerun ? std::nullopt : std::optional(Difference{path, &saved, &rerun});
  }
  for (size_t i = 0; i < std::max(saved.size(), rerun.size()); ++i) {
    const std::string item = fmt::format("{}[{}]", path, i);
    if (i == saved.size()) return Difference{item, nullptr, &rerun[i], i};
    if (i == rerun.size()) return Difference{item, &saved[i], nullptr, i};
    if (auto difference = first_difference(saved[i], rerun[i], item)) {
      difference->index = i;
      return difference;
    }
  }
  return std::nullopt;
}

// Where two texts part, or 0 if either is no text.
size_t common_bytes(const Difference& difference) {
  if (difference.saved == nullptr || difference.rerun == nullptr) return 0;
  if (!difference.saved->is_string() || !difference.rerun->is_string()) return 0;
  const auto& saved = difference.saved->get_ref<const std::string&>();
  return std::ranges::mismatch(saved, difference.rerun->get_ref<const std::string&>()).in1 - saved.begin();
}

std::string describe(const Difference& difference) {
  const size_t common = common_bytes(difference);
  const auto quote = [&](const Json* value) -> std::string {
    if (value == nullptr) return "nothing";
    if (value->is_string()) return dump_json(value->get_ref<const std::string&>().substr(common, kQuotedBytes));
    return value->is_structured() ? "a value" : dump_json(*value);
  };
  return fmt::format("{}{} was {} and is now {}", difference.path,
                     common > 0 ? fmt::format(" from byte {}", common) : "", quote(difference.saved),
                     quote(difference.rerun));
}

// The token of `ids` that wrote the first byte of a text that differs.
std::optional<size_t> token_of_text(const Difference& difference, const Json& ids, const TokenBytes& bytes_of) {
  if (difference.rerun == nullptr || !difference.rerun->is_string()) return std::nullopt;
  std::string written;
  std::vector<size_t> ends;
  for (const Json& id : ids) ends.push_back(written.append(bytes_of(id.get<TokenId>())).size());
  const size_t start = written.find(difference.rerun->get_ref<const std::string&>());
  if (start == std::string::npos) return std::nullopt;
  return std::ranges::upper_bound(ends, start + common_bytes(difference)) - ends.begin();
}

// Token ids and logprobs are listed by token, so they say best where two choices part.
std::string choice_difference(const Json& saved, const Json& rerun, size_t choice, const TokenBytes& bytes_of) {
  const std::string path = fmt::format("choices[{}]", choice);
  const auto at_token = [&](const Difference& difference, std::optional<size_t> token) {
    return token ? fmt::format("token {} differs: {}", *token, describe(difference)) : describe(difference);
  };
  std::optional<Difference> earliest;
  const auto consider = [&](const Json& saved_list, const Json* rerun_list, const std::string& name) {
    if (rerun_list == nullptr || !saved_list.is_array()) return;
    const auto difference = first_difference(saved_list, *rerun_list, name);
    if (difference && (!earliest || difference->index < earliest->index)) earliest = difference;
  };
  const Json* ids = find_member(rerun, "token_ids");
  if (const Json* saved_ids = find_member(saved, "token_ids")) consider(*saved_ids, ids, path + ".token_ids");
  const Json* saved_logprobs = find_member(saved, "logprobs");
  if (const Json* logprobs = find_member(rerun, "logprobs"); logprobs != nullptr && saved_logprobs != nullptr) {
    for (const auto& [key, list] : saved_logprobs->items()) {
      consider(list, find_member(*logprobs, key), fmt::format("{}.logprobs.{}", path, key));
    }
  }
  if (earliest) return at_token(*earliest, earliest->index);
  const auto difference = first_difference(saved, rerun, path);
  if (!difference) return {};
  return at_token(*difference, ids == nullptr ? std::nullopt : token_of_text(*difference, *ids, bytes_of));
}

}  // namespace

std::string reply_difference(const Json& saved, const Json& rerun, const TokenBytes& bytes_of) {
  const Json* saved_fingerprint = find_member(saved, "system_fingerprint");
  const Json* fingerprint = find_member(rerun, "system_fingerprint");
  if (saved_fingerprint != nullptr && fingerprint != nullptr && *saved_fingerprint != *fingerprint) {
    return fmt::format("the fingerprint was {} and is now {}", dump_json(*saved_fingerprint), dump_json(*fingerprint));
  }
  const Json* saved_choices = find_member(saved, "choices");
  const Json* choices = find_member(rerun, "choices");
  if (saved_choices != nullptr && choices != nullptr && saved_choices->is_array()) {
    for (size_t i = 0; i < std::min(saved_choices->size(), choices->size()); ++i) {
      std::string difference = choice_difference((*saved_choices)[i], (*choices)[i], i, bytes_of);
      if (!difference.empty()) return difference;
    }
  }
  const auto difference = first_difference(saved, rerun, "");
  return difference ? describe(*difference) : "";
}

}  // namespace quire::verify
