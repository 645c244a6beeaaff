// Codec::tagged: each value is bare text between tags, so the tool's schema decides its type.

#include <charconv>
#include <cstdint>
#include <optional>
#include <set>

#include "text/dialects/readers/call_reader.h"
#include "text/dialects/readers/literal_reader.h"
#include "text/tokenizer/utf8.h"

namespace quire::dialects {
namespace {

constexpr size_t kLongestEntity = 10;  // &#x10FFFF;

Types type_of(std::string_view json) {
  switch (json[0]) {
    case '"':
      return kString;
    case '{':
      return kObject;
    case '[':
      return kArray;
    case 'n':
      return kNull;
    case 't':
    case 'f':
      return kBoolean;
    default:
      return json.find_first_of(".eE") == std::string_view::npos ? kInteger : kFraction;
  }
}

// The JSON for a value that is not plain text, if `text` is one that `allowed` lets it be.
std::optional<std::string> read_typed(std::string_view text, Types allowed) {
  if ((allowed & ~kNull) == kString) {
    return (allowed & kNull) != 0 && (text == "null" || text == "None") ? literal_to_json(text) : std::nullopt;
  }
  std::optional<std::string> json = literal_to_json(text);
  if (!json || (allowed & kString) == 0) return json;
  // Where it could be text, only JSON's own spelling makes it a number, a list or a quoted string: "+47" stays text.
  const Types type = type_of(*json);
  const bool is_number = type == kInteger || type == kFraction;
  const bool spelt_as_json = is_number ? *json == trimmed(text) : trimmed(text)[0] != '\'' && trimmed(text)[0] != '(';
  return (allowed & type) != 0 && spelt_as_json ? json : std::nullopt;
}

// What "&lt;" or "&#60;" stands for. `name` is the part between '&' and ';'.
std::optional<std::string> entity_text(std::string_view name) {
  static const std::map<std::string_view, std::string> kNamed = {
      {"amp", "&"}, {"lt", "<"}, {"gt", ">"}, {"quot", "\""}, {"apos", "'"}};
  if (const auto found = kNamed.find(name); found != kNamed.end()) return found->second;
  if (!name.starts_with('#')) return std::nullopt;
  const bool hex = name.starts_with("#x");
  uint32_t code = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + (hex ? 2 : 1), end, code, hex ? 16 : 10).ptr != end) return std::nullopt;
  if (code == 0 || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return std::nullopt;
  std::string text;
  append_utf8(text, code);
  return text;
}

class TaggedReader : public CallReader {
 public:
  TaggedReader(const ToolDialect& dialect, const CallForm& form, const ParameterTypes& types)
      : dialect_(dialect), tail_(form.tail), end_(first_tag(form.tail)), types_(types) {}

  Progress read(Cursor& cursor, Call& call) override {
    if (state_ == State::start) {
      call.arguments += '{';
      state_ = State::between;
    }
    Step stop;
    while (!stop) {
      stop = state_ == State::between       ? read_key(cursor, call.arguments)
             : state_ == State::value_start ? start_value(cursor)
                                            : continue_value(cursor, call.arguments);
    }
    if (*stop != Progress::more || !cursor.ended) return *stop;
    if (state_ == State::value && !is_text_) start_text(call.arguments);
    return Progress::broken;
  }

 private:
  enum class State { start, between, value_start, value };
  using Step = std::optional<Progress>;  // Nothing where reading goes on.

  Step read_key(Cursor& cursor, std::string& out) {
    cursor.skip_spaces();
    const Lookahead end = Lookahead(cursor).pattern(end_);
    if (end.matched()) {
      out += '}';
      return Progress::done;
    }
    const Lookahead key = Lookahead(cursor).pattern(dialect_.key);
    if (!key.matched()) return key.ran_out() || end.ran_out() ? Progress::more : Progress::broken;

    cursor.position = key.position();
    out += (seen_.empty() ? "" : ", ") + json_string(key.key) + ": ";
    seen_.emplace(key.key);
    allowed_ = types_.of(key.key);
    if (!key.is_string.empty()) allowed_ = key.is_string == "true" ? kString : kAnyType & ~kString;
    state_ = State::value_start;
    return std::nullopt;
  }

  Step start_value(Cursor& cursor) {
    Lookahead lead(cursor);
    if (dialect_.value_on_own_line) lead.literal("\n");
    if (dialect_.xml_escapes) lead.spaces().literal(kCdataOpen);
    if (lead.waits()) return Progress::more;
    if (lead.matched()) cursor.position = lead.position();
    in_cdata_ = dialect_.xml_escapes && lead.matched();
    held_.clear();
    is_text_ = false;
    state_ = State::value;
    return std::nullopt;
  }

  Step continue_value(Cursor& cursor, std::string& out) {
    add(cursor.take_until(in_cdata_ ? "]" : dialect_.xml_escapes ? "<&" : "<\n"), out);
    if (cursor.at_end()) return Progress::more;
    if (cursor.peek() == '&') return read_entity(cursor, out);

    Lookahead close(cursor);
    if (in_cdata_) close.literal(kCdataClose).spaces();
    const bool ends_line = dialect_.value_on_own_line && cursor.peek() == '\n';
    if (ends_line) close.literal("\n");
    const Lookahead unclosed = close;
    close.pattern(dialect_.value_end);

    // The closing tag counts only before the next tag, so a value may mention it.
    for (const Pattern next : {dialect_.key, end_}) {
      const Lookahead ahead = Lookahead(close).spaces().pattern(next);
      if (ahead.waits()) return Progress::more;
      if (ahead.matched() || (close.matched() && ahead.ran_out())) return end_value(cursor, close.position(), out);
    }
    // Qwen's models at times leave it out.
    if (ends_line) {
      const Lookahead key = Lookahead(unclosed).pattern(dialect_.key);
      const Lookahead end = Lookahead(unclosed).pattern(tail_);
      if (key.waits() || end.waits()) return Progress::more;
      const bool is_next_key = key.matched() && types_.declared.contains(key.key) && !seen_.contains(key.key);
      if (is_next_key || end.matched()) return end_value(cursor, unclosed.position(), out);
    }
    add(cursor.take(1), out);
    return std::nullopt;
  }

  Step read_entity(Cursor& cursor, std::string& out) {
    const std::string_view ahead = cursor.rest().substr(0, kLongestEntity);
    const size_t end = ahead.find(';');
    if (end == std::string_view::npos && ahead.size() < kLongestEntity && !cursor.ended) return Progress::more;
    const auto text = end == std::string_view::npos ? std::nullopt : entity_text(ahead.substr(1, end - 1));
    add(text.value_or("&"), out);
    cursor.take(text ? end + 1 : 1);
    return std::nullopt;
  }

  // Text streams as soon as it can be nothing else. Other values wait for their end.
  void add(std::string_view text, std::string& out) {
    if (is_text_) return append_escaped(out, text);
    held_ += text;
    if ((allowed_ & ~kNull) == kString && held_.size() > std::string_view("null").size()) start_text(out);
  }

  void start_text(std::string& out) {
    out += '"';
    append_escaped(out, held_);
    is_text_ = true;
  }

  Step end_value(Cursor& cursor, size_t position, std::string& out) {
    if (!is_text_) {
      const std::optional<std::string> json = read_typed(held_, allowed_);
      if (json) out += *json;
      if (!json) start_text(out);
    }
    if (is_text_) out += '"';
    cursor.position = position;
    state_ = State::between;
    return std::nullopt;
  }

  const ToolDialect& dialect_;
  Pattern tail_;
  Pattern end_;
  const ParameterTypes& types_;
  State state_ = State::start;
  std::set<std::string, std::less<>> seen_;

  // The value being read.
  Types allowed_ = kAnyType;
  bool in_cdata_ = false;
  bool is_text_ = false;
  std::string held_;
};

}  // namespace

std::unique_ptr<CallReader> make_tagged_reader(const ToolDialect& dialect, const CallForm& form,
                                               const ParameterTypes& types) {
  return std::make_unique<TaggedReader>(dialect, form, types);
}

}  // namespace quire::dialects
