#include "serving/requests/ignored_fields.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "base/log.h"

namespace quire {
namespace {

// A prompt with a stray quotation mark can become a field's name, and prompts stay out of the log.
bool looks_like_a_field(std::string_view name) {
  return std::ranges::all_of(name, [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || std::string_view("_-.[]=").find(c) != std::string_view::npos);
  });
}

}  // namespace

void IgnoredFields::note(const std::vector<std::string>& names) {
  constexpr size_t kMaxNotedFields = 256;
  for (const std::string& name : names) {
    const std::lock_guard lock(mutex_);
    const std::string shown = looks_like_a_field(name) ? "`" + name + "`" : "oddly named field";
    if (noted_.size() < kMaxNotedFields && noted_.insert(shown).second) {
      log_warning("a request's {} has no effect here and is ignored", shown);
    }
  }
}

}  // namespace quire
