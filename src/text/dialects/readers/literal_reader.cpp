#include "text/dialects/readers/literal_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace quire::dialects {
namespace {

// Below parse_json's limit, so that a call is valid as history, inside a request.
constexpr size_t kDeepest = 100;

bool is_json_number(std::string_view text) {
  const auto skip_any = [&](std::string_view characters) {
    const bool found = !text.empty() && characters.find(text[0]) != std::string_view::npos;
    text.remove_prefix(found ? 1 : 0);
    return found;
  };
  const auto skip_digits = [&] {
    const size_t count = std::min(text.find_first_not_of("0123456789"), text.size());
    text.remove_prefix(count);
    return count > 0;
  };
  skip_any("-");
  if (!skip_any("0") && !skip_digits()) return false;
  if (skip_any(".") && !skip_digits()) return false;
  if (skip_any("eE")) {
    skip_any("+-");
    if (!skip_digits()) return false;
  }
  return text.empty();
}

std::optional<std::string> word_to_json(std::string word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";

  // Python also writes +1, 1_000, .5 and 1.
  if (word.starts_with('+')) word.erase(0, 1);
  std::erase(word, '_');
  if (const size_t dot = word.find('.'); dot != std::string::npos) {
    const bool digit_before = dot > 0 && is_digit(word[dot - 1]);
    const bool digit_after = is_digit(word[dot + 1]);
    if (digit_before != digit_after) word.insert(digit_before ? dot + 1 : dot, 1, '0');
  }
  return is_json_number(word) ? std::optional(word) : std::nullopt;
}

// The code point of `digits` hexadecimal digits after a backslash and a letter.
std::optional<char32_t> escaped_code(std::string_view text, size_t digits) {
  if (text.size() < 2 + digits) return std::nullopt;
  uint32_t code = 0;
  const char* end = text.data() + 2 + digits;
  return std::from_chars(text.data() + 2, end, code, 16).ptr == end ? std::optional<char32_t>(code) : std::nullopt;
}

}  // namespace

void append_escaped(std::string& out, std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t", kLetters = "\"\\nrt";
  for (const char c : text) {
    if (const size_t i = kSpecial.find(c); i != std::string_view::npos) {
      out += {'\\', kLetters[i]};
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  append_escaped(json, text);
  return json + '"';
}

Progress LiteralReader::read(Cursor& cursor, std::string& out) {
  if (options_.keywords && levels_.empty() && state_ == State::value) open(')', true, out);
  while (state_ != State::done) {
    if (const Step stop = step(cursor, out)) return cursor.ended ? Progress::broken : *stop;
  }
  return Progress::done;
}

LiteralReader::Step LiteralReader::step(Cursor& cursor, std::string& out) {
  if (state_ == State::string) return continue_string(cursor, out);
  if (state_ == State::word) return continue_word(cursor, out);
  cursor.skip_spaces();
  if (cursor.at_end()) return Progress::more;

  const char c = cursor.peek();
  const bool in_object = !levels_.empty() && levels_.back().is_object;
  const bool may_close = state_ == State::comma || state_ == (in_object ? State::key : State::value);
  if (!levels_.empty() && may_close && c == levels_.back().close) {
    out += in_object ? '}' : ']';
    levels_.pop_back();
    end_item();
  } else if (state_ == State::colon) {
    if (c != ':' && c != '=') return Progress::broken;
    out += ": ";
    state_ = State::value;
  } else if (state_ == State::comma) {
    if (c != ',') return Progress::broken;
    state_ = in_object ? State::key : State::value;
  } else {
    return start_item(cursor, out);
  }
  ++cursor.position;
  return std::nullopt;
}

LiteralReader::Step LiteralReader::start_item(Cursor& cursor, std::string& out) {
  closing_quote_ = {};
  for (const std::string_view quote : {options_.quote, {"\"\"\""}, {"'''"}, {"\""}, {"'"}}) {
    if (quote.empty() || !closing_quote_.empty()) continue;
    const Lookahead ahead = Lookahead(cursor).literal(quote);
    if (ahead.waits()) return Progress::more;
    if (ahead.matched()) closing_quote_ = quote;
  }

  in_key_ = state_ == State::key;
  // The comma is written only now, since Python allows one after the last item.
  if (!levels_.empty() && levels_.back().is_object == in_key_ && !std::exchange(levels_.back().is_empty, false)) {
    out += ", ";
  }
  if (!closing_quote_.empty()) {
    cursor.take(closing_quote_.size());
    holds_string_ = options_.types != nullptr && levels_.size() == 1 && !in_key_ &&
                    (options_.types->of(trimmed(word_)) & kString) == 0;
    word_.clear();
    if (writes_json()) out += '"';
    state_ = State::string;
  } else if (const size_t i = std::string_view("{[(").find(cursor.peek()); i != std::string_view::npos && !in_key_) {
    ++cursor.position;
    return open("}])"[i], i == 0, out);
  } else {
    word_.clear();
    state_ = State::word;
  }
  return std::nullopt;
}

LiteralReader::Step LiteralReader::open(char close, bool is_object, std::string& out) {
  if (levels_.size() == kDeepest) return Progress::broken;
  levels_.push_back({close, is_object});
  out += is_object ? '{' : '[';
  state_ = is_object ? State::key : State::value;
  return std::nullopt;
}

LiteralReader::Step LiteralReader::continue_string(Cursor& cursor, std::string& out) {
  const bool has_escapes = closing_quote_ != options_.quote;
  const char stops[] = {closing_quote_[0], '\\'};
  write(out, cursor.take_until({stops, has_escapes ? 2U : 1U}));
  if (cursor.at_end()) return Progress::more;
  if (cursor.peek() == '\\') return read_escape(cursor, out);

  Lookahead close = Lookahead(cursor).literal(closing_quote_);
  // Some templates put text between single quotes unescaped, and their models follow: 'it's'.
  if (closing_quote_ == "'" && !levels_.empty()) close.spaces().before_any(",:=)]}");
  if (close.waits()) return Progress::more;
  if (!close.matched()) {
    write(out, cursor.take(1));
    return std::nullopt;
  }
  cursor.take(closing_quote_.size());
  if (writes_json()) out += '"';
  if (std::exchange(holds_string_, false)) out += literal_to_json(word_).value_or(json_string(word_));
  end_item();
  return std::nullopt;
}

LiteralReader::Step LiteralReader::read_escape(Cursor& cursor, std::string& out) {
  constexpr std::string_view kLetters = "\"'\\/bfnrtav", kMeanings = "\"'\\/\b\f\n\r\t\a\v";
  const std::string_view rest = cursor.rest();
  if (rest.size() < 2) return Progress::more;
  if (const size_t i = kLetters.find(rest[1]); i != std::string_view::npos) {
    write(out, kMeanings.substr(i, 1));
    cursor.take(2);
    return std::nullopt;
  }

  const size_t digits = rest[1] == 'x' ? 2 : rest[1] == 'u' ? 4 : rest[1] == 'U' ? 8 : 0;
  size_t size = 2 + digits;
  if (rest.size() < size && !cursor.ended) return Progress::more;
  std::optional<char32_t> code = digits > 0 ? escaped_code(rest, digits) : std::nullopt;
  if (!code) {
    write(out, cursor.take(1));  // As in Python, "\d" keeps its backslash.
    return std::nullopt;
  }
  if (*code >= 0xD800 && *code < 0xDC00) {
    const std::string_view next = rest.substr(size);
    const bool may_pair = std::string_view("\\u").starts_with(next.substr(0, 2));
    if (may_pair && next.size() < 6 && !cursor.ended) return Progress::more;
    if (const auto low = may_pair ? escaped_code(next, 4) : std::nullopt; low && *low >= 0xDC00 && *low < 0xE000) {
      code = 0x10000 + ((*code - 0xD800) << 10) + (*low - 0xDC00);
      size += 6;
    }
  }
  std::string character;
  append_utf8(character, (*code >= 0xD800 && *code < 0xE000) || *code > 0x10FFFF ? U'\uFFFD' : *code);
  write(out, character);
  cursor.take(size);
  return std::nullopt;
}

LiteralReader::Step LiteralReader::continue_word(Cursor& cursor, std::string& out) {
  word_ += cursor.take_until(in_key_ ? "\n,:=<>()[]{}\"'" : " \t\r\n,:=<>()[]{}\"'");
  // A number that the reply's end cuts off may have had more digits.
  if (cursor.at_end() && (!cursor.ended || !levels_.empty())) return Progress::more;
  if (in_key_) {
    if (word_.empty()) return Progress::broken;
    out += json_string(trimmed(word_));
  } else {
    std::optional<std::string> json = word_to_json(word_);
    if (!json && !options_.quote.empty() && !word_.empty()) json = json_string(word_);  // Gemma left the quotes out.
    out += json.value_or(word_);
    if (!json) return Progress::broken;
  }
  end_item();
  return std::nullopt;
}

void LiteralReader::write(std::string& out, std::string_view text) {
  if (in_key_ || holds_string_) word_ += text;
  if (writes_json()) {
    append_escaped(out, text);
  } else if (!holds_string_) {
    out += text;
  }
}

void LiteralReader::end_item() {
  state_ = std::exchange(in_key_, false) ? State::colon : levels_.empty() ? State::done : State::comma;
}

std::optional<std::string> literal_to_json(std::string_view text) {
  Cursor cursor{.text = trimmed(text), .ended = true};
  std::string json;
  if (LiteralReader().read(cursor, json) != Progress::done || !cursor.at_end()) return std::nullopt;
  return json;
}

}  // namespace quire::dialects
