#include "text/chat/fitting/call_ids.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>

#include "base/sha256.h"
#include "text/dialects/readers/cursor.h"
#include "text/dialects/records.h"

namespace quire::chat {
namespace {

using dialects::is_alphanumeric;

std::string nine_characters_for(std::string_view id, size_t number) {
  const Digest digest = Sha256().update(fmt::format("{}:{}", number, id)).finish();
  std::string fitted(9, ' ');
  for (size_t i = 0; i < fitted.size(); ++i) {
    fitted[i] = dialects::kAlphanumeric[digest[i] % dialects::kAlphanumeric.size()];
  }
  return fitted;
}

class CallIds {
 public:
  CallIds(const TemplateTraits& traits, const ToolDialect& dialect) : traits_(traits), dialect_(dialect) {}

  // `place` is the call's among those of its message.
  std::string of_call(const ToolCall& call, size_t place) {
    const size_t number = calls_++;
    if (dialect_.id == CallId::head) return head_of(call, traits_.numbers_calls_by_message ? place : number);
    // Templates find a result's call by its id, and some clients number each turn's calls from 0.
    return fits(call.id) && used_.insert(call.id).second ? call.id : nine_characters_for(call.id, number);
  }

  std::string of_lone_result(const std::string& id) const { return fits(id) ? id : nine_characters_for(id, calls_); }

 private:
  bool fits(std::string_view id) const {
    return traits_.wants_nine_character_ids ? id.size() == 9 && std::ranges::all_of(id, is_alphanumeric) : !id.empty();
  }

  // The id is all that shows which function was called.
  std::string head_of(const ToolCall& call, size_t number) const {
    const std::string stem = fmt::format("functions.{}:", call.name);
    const bool is_models_own = call.id.size() > stem.size() && call.id.starts_with(stem) &&
                               std::ranges::all_of(call.id.substr(stem.size()), dialects::is_digit);
    return is_models_own && !traits_.numbers_calls_by_message ? call.id : stem + std::to_string(number);
  }

  const TemplateTraits& traits_;
  const ToolDialect& dialect_;
  std::set<std::string> used_;
  size_t calls_ = 0;
};

void set_result_id(Message& result, const std::string& id) {
  result.members.set("tool_call_id", jinja::Text(id, true));
}

}  // namespace

void fit_call_ids(std::vector<Message>& messages, const TemplateTraits& traits, const ToolDialect& dialect) {
  CallIds ids(traits, dialect);
  for (size_t i = 0; i < messages.size(); ++i) {
    Message& message = messages[i];
    if (message.role == "tool" && traits.wants_nine_character_ids) {
      set_result_id(message, ids.of_lone_result(message.call_id));
    }
    const bool has_results = i + 1 < messages.size() && messages[i + 1].role == "tool";
    for (size_t place = 0; ToolCall & call : message.calls) {
      call.id = ids.of_call(call, place++);
      call.members.set("id", jinja::Text(call.id, true));
      if (has_results) set_result_id(messages[++i], call.id);
    }
  }
}

}  // namespace quire::chat
