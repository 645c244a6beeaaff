#include "text/dialects/reply_parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "text/dialects/readers/call_reader.h"
#include "text/dialects/reply_events.h"
#include "text/dialects/rewritten_id.h"
#include "text/tokenizer/utf8.h"

namespace quire {

using dialects::Cursor;
using dialects::Lookahead;
using dialects::Progress;
using Kind = ReplyEvent::Kind;

// Each step either moves on, by what the text so far proves, or waits. None depends on where the pieces were cut.
class ReplyParser::State {
 public:
  State(const ReplyFormat& format, ReasoningStart start, const Json* tools, bool continues)
      : dialect_(format.tools()), reasoning_(format.reasoning()) {
    if (dialect_ != nullptr) tools_ = dialects::index_tools(tools, !dialect_->writes_json(), !dialect_->marker.empty());
    if (tools_.empty()) dialect_ = nullptr;
    if (dialect_ != nullptr) {
      framing_ = dialect_->framing;
      for (const CallForm& form : dialect_->forms) {
        if (!form.unmarked) stop_at(form.open.empty() ? form.head : form.open);
      }
    }
    if (reasoning_ != nullptr) {
      framing_.insert(framing_.end(), reasoning_->framing.begin(), reasoning_->framing.end());
      for (const Pattern close : reasoning_->closes) stop_at(close);
      stop_at(reasoning_->answer_close);
    }
    for (const Pattern marker : framing_) stop_at(marker);

    if (start == ReasoningStart::open) place_ = Place::reasoning_start;
    if (start != ReasoningStart::undecided && !continues) events_.boundary();
  }

  std::vector<ReplyEvent> push(std::string_view bytes, bool ended) {
    // Only whole characters are parsed, so no event ends inside one.
    unfinished_character_ += bytes;
    std::string_view rest = unfinished_character_;
    while (!rest.empty()) {
      const size_t valid = valid_utf8_prefix(rest);
      text_ += rest.substr(0, valid);
      rest.remove_prefix(valid);
      if (rest.empty()) break;
      const Utf8Character bad = first_character(rest);
      if (bad.state == Utf8Character::State::unfinished && !ended) break;
      text_ += kReplacementCharacter;
      rest.remove_prefix(bad.size);
    }
    unfinished_character_ = std::string(rest);

    cursor_ = {text_, cursor_.position, ended};
    while (step()) {
    }
    if (ended && place_ == Place::message_start) note_answer_start();
    if (ended) events_.finish();
    return events_.take();
  }

  bool in_reasoning() const {
    return place_ == Place::reasoning_start || place_ == Place::reasoning || place_ == Place::call_in_reasoning;
  }
  std::optional<size_t> answer_bytes() const {
    if (!answer_start_) return std::nullopt;
    return text_.size() + unfinished_character_.size() - *answer_start_;
  }
  void look_for_calls_only_at_start() { calls_only_at_start_ = true; }
  int calls() const { return events_.calls(); }
  bool unfinished_call() const { return unfinished_call_; }

 private:
  enum class Place {
    message_start,
    content,
    reasoning_start,
    reasoning,
    call_in_reasoning,
    arguments,
    broken_arguments,
    tail,
    after_call,
  };
  enum class Found { no, yes, wait };

  void stop_at(Pattern marker) {
    if (!marker.empty()) stops_ += marker[0];
  }

  // Returns whether to go on.
  bool step() {
    switch (place_) {
      case Place::message_start:
        return read_message_start();
      case Place::content:
        return read_content();
      case Place::reasoning_start:
        return read_reasoning_start();
      case Place::reasoning:
        return read_reasoning();
      case Place::call_in_reasoning:
        return read_call_in_reasoning();
      case Place::arguments:
        return read_arguments();
      case Place::broken_arguments:
        return read_broken_arguments();
      case Place::tail:
        return read_tail();
      case Place::after_call:
        return read_after_call();
    }
    return false;
  }

  bool move_to(Place place) {
    place_ = place;
    return true;
  }

  // Passes the first of `markers` that stands here, and goes to `next`.
  Found pass(std::span<const Pattern> markers, Place next) {
    for (const Pattern marker : markers) {
      if (marker.empty()) continue;
      const Lookahead ahead = Lookahead(cursor_).pattern(marker);
      if (ahead.waits()) return Found::wait;
      if (!ahead.matched()) continue;
      cursor_.position = ahead.position();
      events_.boundary();
      place_ = next;
      return Found::yes;
    }
    return Found::no;
  }

  void pass_spaces(Kind kind) { events_.text(kind, cursor_.take(cursor_.rest().find_first_not_of(dialects::kSpaces))); }

  void note_answer_start() {
    if (answer_start_) return;
    const bool follows_marker = text_.find_first_not_of(dialects::kSpaces) < cursor_.position;
    answer_start_ = follows_marker ? cursor_.position : 0;
  }

  bool read_message_start() {
    pass_spaces(Kind::content);
    if (cursor_.at_end()) return false;
    const Head head = find_head(true);
    if (head.found == Found::yes) note_answer_start();
    Found found = start_call(head);
    if (found == Found::no && reasoning_ != nullptr) {
      found = pass(reasoning_->opens, Place::reasoning);
      if (found == Found::no) found = pass(reasoning_->closes, Place::message_start);
      if (found == Found::no && !in_answer_tags_) {
        found = pass({&reasoning_->answer_open, 1}, Place::message_start);
        in_answer_tags_ = found == Found::yes;
      }
    }
    if (found == Found::no) found = pass(framing_, Place::message_start);
    if (found == Found::no) note_answer_start();
    if (found == Found::no && dialect_ != nullptr) found = pass({&dialect_->answer_lead, 1}, Place::content);
    return found == Found::no ? move_to(Place::content) : found == Found::yes;
  }

  bool read_content() {
    events_.text(Kind::content, cursor_.take_until(stops_));
    if (cursor_.at_end()) return false;
    Found found = calls_only_at_start_ ? Found::no : start_call(find_head(false));
    if (found == Found::no && in_answer_tags_) found = pass({&reasoning_->answer_close, 1}, Place::content);
    if (found == Found::no) found = pass(framing_, Place::message_start);
    if (found == Found::no) {
      if (is_cut_header()) {
        cursor_.position = text_.size();
      } else {
        events_.text(Kind::content, cursor_.take_character());
      }
    }
    return found != Found::wait;
  }

  // Whether the reply ends inside a message's header, past its first token.
  bool is_cut_header() const {
    return cursor_.ended && std::ranges::any_of(framing_, [&](Pattern marker) {
             return cursor_.rest().starts_with(dialects::first_tag(marker)) &&
                    Lookahead(cursor_).pattern(marker).ran_out();
           });
  }

  // The model may open the reasoning although the prompt has.
  bool read_reasoning_start() {
    pass_spaces(Kind::reasoning);
    if (cursor_.at_end()) return false;
    return pass(reasoning_->opens, Place::reasoning) != Found::wait && move_to(Place::reasoning);
  }

  bool read_reasoning() {
    events_.text(Kind::reasoning, cursor_.take_until(stops_));
    if (cursor_.at_end()) return false;
    const Found closed = pass(reasoning_->closes, Place::message_start);
    if (closed != Found::no) return closed == Found::yes;
    const Head head = find_head(false);
    if (head.found == Found::yes) {
      held_from_ = cursor_.position;
      return move_to(Place::call_in_reasoning);
    }
    if (head.found == Found::no) events_.text(Kind::reasoning, cursor_.take_character());
    return head.found == Found::no;
  }

  // A call inside reasoning is a draft if the reasoning is closed later. If it never is, the model forgot to close it.
  bool read_call_in_reasoning() {
    cursor_.take_until(stops_);
    if (cursor_.at_end()) {
      if (!cursor_.ended) return false;
      cursor_.position = held_from_;
      return move_to(Place::content);
    }
    for (const Pattern close : reasoning_->closes) {
      const Lookahead ahead = Lookahead(cursor_).pattern(close);
      if (ahead.waits()) return false;
      if (ahead.matched()) {
        events_.text(Kind::reasoning, held());
        return move_to(Place::reasoning);
      }
    }
    cursor_.take_character();
    return true;
  }

  std::string_view held() const { return cursor_.text.substr(held_from_, cursor_.position - held_from_); }

  struct Head {
    Found found = Found::no;
    const CallForm* form = nullptr;
    std::optional<Lookahead> match;
  };

  // A head counts only where arguments can follow, so prose may name a marker.
  Head match_head(const CallForm& form, Pattern lead) const {
    Lookahead head = Lookahead(cursor_).pattern(lead).spaces().pattern(form.head);
    Lookahead next = Lookahead(head).spaces();
    if (form.codec == Codec::tagged) {
      const Lookahead key = Lookahead(next).pattern(dialects::first_tag(dialect_->key));
      next = key.matched() || key.waits() ? key : next.pattern(dialects::first_tag(form.tail));
    } else if (form.codec == Codec::elements) {
      next.literal(dialect_->marker);
    } else if (form.codec != Codec::keywords) {
      next.before_any("{");
    }
    if (head.matched() && form.unmarked && !head.name.empty() && !tools_.contains(head.name)) return {};
    if (head.matched() && dialect_->id == CallId::head && head.index.empty()) {
      const std::optional<dialects::SpeltCall> spelt = dialects::read_rewritten_id(head.name, tools_);
      if (!spelt) return {};
      head.name = spelt->name;
      head.index = spelt->index;
    }
    if (next.waits()) return {Found::wait};
    const bool is_cut = head.matched() && next.ran_out() && tools_.contains(head.name);
    return next.matched() || is_cut ? Head{Found::yes, &form, head} : Head{};
  }

  Head find_head(bool at_message_start) const {
    if (dialect_ == nullptr) return {};
    for (const CallForm& form : dialect_->forms) {
      if (form.unmarked && !at_message_start) continue;
      if (Head head = match_head(form, form.open); head.found != Found::no) return head;
    }
    return {};
  }

  Found start_call(const Head& head) {
    if (head.found != Found::yes) return head.found;
    form_ = head.form;
    const Lookahead& match = *head.match;
    held_from_ = std::exchange(cursor_.position, match.position());
    call_announced_ = false;
    written_id_ = match.id;
    if (dialect_->id == CallId::head && !match.index.empty()) {
      written_id_ = fmt::format("functions.{}:{}", match.name, match.index);
    }
    if (form_->codec == Codec::envelope) {
      call_ = {};
      reader_ = dialects::make_envelope_reader(*dialect_, *form_, tools_);
    } else {
      static const dialects::ParameterTypes kUnknownTool;
      const auto tool = tools_.find(match.name);
      const dialects::ParameterTypes& types = tool == tools_.end() ? kUnknownTool : tool->second;
      call_ = {.name = std::string(match.name), .certain = true};
      reader_ = form_->codec == Codec::elements ? dialects::make_element_reader(*dialect_, *form_, types)
                : form_->codec == Codec::tagged ? dialects::make_tagged_reader(*dialect_, *form_, types)
                                                : dialects::make_literal_reader(*dialect_, *form_, types);
    }
    place_ = Place::arguments;
    return Found::yes;
  }

  bool read_arguments() {
    const Progress progress = reader_->read(cursor_, call_);
    if (call_.certain) {
      if (!std::exchange(call_announced_, true)) events_.start_call(call_.name, written_id_, dialect_->id);
      events_.arguments(std::exchange(call_.arguments, {}));
    }
    if (progress == Progress::more) return false;
    if (progress == Progress::done) return move_to(Place::tail);
    if (!call_.certain) {
      events_.text(Kind::content, held());
      return move_to(Place::content);
    }
    unfinished_call_ = true;
    return move_to(Place::broken_arguments);
  }

  // The client gets the rest of what the model wrote, as it stands.
  bool read_broken_arguments() {
    const Pattern end = dialects::trimmed(form_->tail.empty() ? form_->close : form_->tail);
    events_.arguments(cursor_.take_until(end.substr(0, 1)));
    if (cursor_.at_end()) return false;
    const Lookahead ahead = Lookahead(cursor_).pattern(end);
    if (ahead.matched()) return move_to(Place::tail);
    if (!ahead.waits()) events_.arguments(cursor_.take_character());
    return !ahead.waits();
  }

  // The end of the reply may stand for any part of what closes a call: the last marker is often a stop token.
  Found pass_closing(Lookahead ahead) {
    if (ahead.waits()) return Found::wait;
    if (!ahead.matched() && !ahead.ran_out()) return Found::no;
    cursor_.position = ahead.position();
    return Found::yes;
  }

  bool read_tail() {
    if (form_->tail.empty()) return move_to(Place::after_call);
    cursor_.skip_spaces();
    Found found = pass_closing(Lookahead(cursor_).pattern(form_->tail));
    if (found == Found::no) found = pass_closing(Lookahead(cursor_).pattern(dialects::first_tag(form_->tail)));
    return found != Found::wait && move_to(Place::after_call);
  }

  bool read_after_call() {
    pass_spaces(Kind::content);
    if (cursor_.at_end()) return false;
    Found found = start_call(match_head(*form_, form_->separator));
    if (found == Found::no) found = start_call(match_head(*form_, ""));
    // Kimi's forms differ only in how the id is spelt, which may change from call to call.
    for (const CallForm& form : dialect_->forms) {
      if (found == Found::no && dialect_->id == CallId::head) found = start_call(match_head(form, ""));
    }
    if (found != Found::no) return found == Found::yes;
    if (!form_->close.empty()) {
      found = pass_closing(Lookahead(cursor_).pattern(form_->close));
      if (found == Found::no) {
        found = pass_closing(Lookahead(cursor_).pattern(form_->separator).spaces().pattern(form_->close));
      }
      if (found == Found::yes) events_.boundary();
    }
    return found != Found::wait && move_to(Place::message_start);
  }

  const ToolDialect* dialect_;
  const ReasoningFormat* reasoning_;
  dialects::ToolIndex tools_;
  std::vector<Pattern> framing_;
  std::string stops_;  // The first bytes of the markers that can interrupt text.

  std::string text_;
  std::string unfinished_character_;
  Cursor cursor_;
  Place place_ = Place::message_start;
  size_t held_from_ = 0;
  std::optional<size_t> answer_start_;
  bool calls_only_at_start_ = false;
  bool in_answer_tags_ = false;
  dialects::ReplyEvents events_;

  const CallForm* form_ = nullptr;
  std::unique_ptr<dialects::CallReader> reader_;
  dialects::Call call_;
  std::string written_id_;
  bool call_announced_ = false;
  bool unfinished_call_ = false;
};

ReplyParser::ReplyParser(const ReplyFormat& format, std::string_view prompt, const Json* tools, bool continues)
    : ReplyParser(format, format.reasoning_start(prompt, continues), tools, continues) {}
ReplyParser::ReplyParser(const ReplyFormat& format, ReasoningStart start, const Json* tools, bool continues)
    : state_(std::make_unique<State>(format, start, tools, continues)) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

void ReplyParser::look_for_calls_only_at_start() { state_->look_for_calls_only_at_start(); }
std::vector<ReplyEvent> ReplyParser::push(std::string_view text) { return state_->push(text, false); }
std::vector<ReplyEvent> ReplyParser::finish() { return state_->push({}, true); }
bool ReplyParser::in_reasoning() const { return state_->in_reasoning(); }
std::optional<size_t> ReplyParser::answer_bytes() const { return state_->answer_bytes(); }
int ReplyParser::calls() const { return state_->calls(); }
bool ReplyParser::unfinished_call() const { return state_->unfinished_call(); }

}  // namespace quire
