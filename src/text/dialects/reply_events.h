#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/dialects/records.h"
#include "text/dialects/reply_parser.h"

namespace quire::dialects {

// Collects a reply's events. It drops the whitespace that only sets markers off from text, and gives calls their ids.
class ReplyEvents {
 public:
  void text(ReplyEvent::Kind kind, std::string_view text);
  // A marker has passed.
  void boundary();
  // `written_id` is the model's, if any. It is kept where the template can take it back and no earlier call has it.
  void start_call(std::string_view name, std::string_view written_id, CallId style);
  void arguments(std::string_view json);
  void finish();

  int calls() const { return static_cast<int>(ids_.size()); }
  std::vector<ReplyEvent> take();

 private:
  void append(ReplyEvent::Kind kind, std::string_view text);

  std::vector<ReplyEvent> events_;
  std::set<std::string, std::less<>> ids_;
  std::string spaces_;  // Held until it is known whether text or a marker follows.
  ReplyEvent::Kind spaces_kind_ = ReplyEvent::Kind::content;
  bool after_boundary_ = false;
  bool has_content_ = false;
  bool has_reasoning_ = false;
};

}  // namespace quire::dialects
