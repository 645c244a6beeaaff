#include "text/dialects/reply_events.h"

#include <random>
#include <utility>

#include "text/dialects/readers/cursor.h"

namespace quire::dialects {
namespace {

using Kind = ReplyEvent::Kind;

std::string random_characters(size_t count) {
  thread_local std::mt19937_64 generator(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string text(count, ' ');
  for (char& c : text) c = kAlphanumeric[generator() % kAlphanumeric.size()];
  return text;
}

}  // namespace

void ReplyEvents::text(Kind kind, std::string_view text) {
  spaces_kind_ = kind;
  const size_t end = text.find_last_not_of(kSpaces) + 1;
  if (end > 0) {
    const size_t begin = text.find_first_not_of(kSpaces);
    spaces_ += text.substr(0, begin);
    const bool is_first = !std::exchange(kind == Kind::content ? has_content_ : has_reasoning_, true);
    if (std::exchange(after_boundary_, false) && is_first) {
      // What follows the last newline is the first line's indentation.
      const size_t newline = spaces_.rfind('\n');
      spaces_.erase(0, newline == std::string::npos ? newline : newline + 1);
    }
    append(kind, std::exchange(spaces_, {}));
    append(kind, text.substr(begin, end - begin));
  }
  spaces_ += text.substr(end);
}

void ReplyEvents::boundary() {
  spaces_.clear();
  after_boundary_ = true;
}

void ReplyEvents::start_call(std::string_view name, std::string_view written_id, CallId style) {
  boundary();
  std::string id(written_id);
  const bool nine = style == CallId::nine_characters;
  if (id.empty() || ids_.contains(id) ||
      (nine && (id.size() != 9 || id.find_first_not_of(kAlphanumeric) != std::string::npos))) {
    id = nine ? random_characters(9) : "call_" + random_characters(24);
  }
  events_.push_back({Kind::call_start, std::string(name), calls(), id});
  ids_.insert(std::move(id));
}

void ReplyEvents::arguments(std::string_view json) { append(Kind::arguments, json); }

void ReplyEvents::finish() {
  if (!after_boundary_) append(spaces_kind_, spaces_);
  spaces_.clear();
}

std::vector<ReplyEvent> ReplyEvents::take() { return std::exchange(events_, {}); }

void ReplyEvents::append(Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (events_.empty() || events_.back().kind != kind) {
    events_.push_back({.kind = kind, .call = kind == Kind::arguments ? calls() - 1 : 0});
  }
  events_.back().text += text;
}

}  // namespace quire::dialects
