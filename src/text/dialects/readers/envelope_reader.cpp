// Codec::envelope: a JSON object that holds the name and the arguments, in either order.

#include <algorithm>
#include <optional>

#include "text/dialects/readers/call_reader.h"
#include "text/dialects/readers/literal_reader.h"

namespace quire::dialects {
namespace {

class EnvelopeReader : public CallReader {
 public:
  EnvelopeReader(const ToolDialect& dialect, const CallForm& form, const ToolIndex& tools)
      : dialect_(dialect), form_(form), tools_(tools) {}

  Progress read(Cursor& cursor, Call& call) override {
    start_ = std::min(start_, cursor.position);
    std::optional<Progress> stop;
    while (!stop) stop = step(cursor, call);
    if (*stop == Progress::more && !cursor.ended) return Progress::more;
    if (!call.certain) return Progress::broken;
    // Models drop the last brace often enough, and whole arguments are all that matters.
    if (has_arguments_) return Progress::done;
    if (*stop != Progress::done) return Progress::broken;
    // Other members in place of the arguments are probably the arguments, so the client gets them.
    call.arguments += has_strange_member_ ? cursor.text.substr(start_, cursor.position - start_) : "{}";
    return has_strange_member_ ? Progress::broken : Progress::done;
  }

 private:
  enum class State { open, before_key, key, colon, before_value, value, comma };
  enum class Member { name, arguments, other };

  std::optional<Progress> step(Cursor& cursor, Call& call) {
    if (state_ == State::key || state_ == State::value) {
      const bool streams = state_ == State::value && member_ == Member::arguments && first_ == '{';
      const Progress progress = literal_.read(cursor, streams ? call.arguments : text_);
      if (progress != Progress::done) return progress;
      const bool fits = state_ == State::key ? end_key(call) : end_value(call);
      return fits ? std::nullopt : std::optional(Progress::broken);
    }

    cursor.skip_spaces();
    if (cursor.at_end()) return Progress::more;
    const char c = cursor.peek();
    if (c == '}' && (state_ == State::comma || state_ == State::before_key)) {
      ++cursor.position;
      return Progress::done;
    }
    if (state_ == State::before_key || state_ == State::before_value) {
      state_ = state_ == State::before_key ? State::key : State::value;
      first_ = c;
      literal_ = LiteralReader({.unquote = true});
      text_.clear();
      if (state_ == State::value && member_ == Member::arguments && c == '{' && !call.name.empty()) call.certain = true;
      return std::nullopt;
    }
    if (c != (state_ == State::open ? '{' : state_ == State::colon ? ':' : ',')) return Progress::broken;
    ++cursor.position;
    state_ = state_ == State::colon ? State::before_value : State::before_key;
    return std::nullopt;
  }

  bool end_key(Call& call) {
    state_ = State::colon;
    member_ = Member::other;
    if (dialect_.name_key.empty() && call.name.empty()) {
      member_ = Member::arguments;
      return set_name(call);
    }
    if (text_ == dialect_.name_key && call.name.empty()) {
      member_ = Member::name;
    } else if (!has_arguments_ && (text_ == "arguments" || text_ == "parameters" || text_ == dialect_.arguments_key)) {
      member_ = Member::arguments;
    } else if (text_ != "id" && text_ != dialect_.id_key && text_ != "type") {
      has_strange_member_ = true;
      return !form_.unmarked || call.certain;
    }
    return true;
  }

  bool end_value(Call& call) {
    state_ = State::comma;
    if (member_ == Member::name) return (first_ == '"' || first_ == '\'') && set_name(call);
    if (member_ == Member::other) return true;
    if (first_ != '{') {
      // Null, or JSON inside a string.
      const std::optional<std::string> json = text_.empty() || text_ == "null" ? "{}" : literal_to_json(text_);
      call.arguments += json.value_or(text_);
      if (!json || !json->starts_with('{')) return false;
    }
    has_arguments_ = true;
    call.certain = !call.name.empty();
    return true;
  }

  bool set_name(Call& call) {
    if (text_.empty() || (form_.unmarked && !tools_.contains(text_))) return false;
    call.name = text_;
    call.certain = !form_.unmarked || has_arguments_;
    return true;
  }

  const ToolDialect& dialect_;
  const CallForm& form_;
  const ToolIndex& tools_;
  size_t start_ = std::string_view::npos;
  State state_ = State::open;
  Member member_ = Member::other;
  LiteralReader literal_;
  char first_ = 0;  // Of the key or value being read.
  std::string text_;
  bool has_arguments_ = false;
  bool has_strange_member_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_envelope_reader(const ToolDialect& dialect, const CallForm& form,
                                                 const ToolIndex& tools) {
  return std::make_unique<EnvelopeReader>(dialect, form, tools);
}

}  // namespace quire::dialects
