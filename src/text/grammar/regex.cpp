#include "text/grammar/regex.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace quire::grammar {
namespace {

constexpr int kMaxNesting = 200;
constexpr size_t kMaxNodes = 200'000;

struct Expression {
  enum class Kind { chars, sequence, choice, repeat, text_start, text_end };
  Kind kind = Kind::sequence;
  CharSet chars;
  std::vector<Expression> parts;
  Count count;
};
using Kind = Expression::Kind;

// A class as read by ECMAScript; by Python if every character past ASCII were a letter; and if each were a digit. What
// Python really matches lies between the intersection of these and their union.
using Readings = std::array<CharSet, 3>;

Readings alike(const CharSet& chars) { return {chars, chars, chars}; }

Readings complement(Readings readings) {
  for (CharSet& chars : readings) chars = ~chars;
  return readings;
}

std::optional<Readings> shorthand_class(char32_t letter) {
  const CharSet past_ascii = ~CharSet{{0, 0x7F}};
  const CharSet digits = {{'0', '9'}};
  const CharSet word = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  const CharSet spaces = {{9, 13},          {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  const CharSet python_spaces = spaces | CharSet{{0x1C, 0x1F}, {0x85, 0x85}};
  Readings readings;
  if (letter == 'd' || letter == 'D') {
    readings = {digits, digits, digits | past_ascii};
  } else if (letter == 'w' || letter == 'W') {
    readings = {word, word | past_ascii, word | past_ascii};
  } else if (letter == 's' || letter == 'S') {
    readings = {spaces | CharSet(0xFEFF), python_spaces, python_spaces};
  } else {
    return {};
  }
  return letter < 'a' ? complement(readings) : readings;
}

class Parser {
 public:
  Parser(std::string_view pattern, Reading reading) : text_(code_points(pattern)), reading_(reading) {}

  Expression parse() {
    Expression whole = choice(0);
    if (!at_end()) reject("a ')' closes nothing");
    return whole;
  }

 private:
  [[noreturn]] void reject(std::string_view cause) const { fail("{}, at character {}", cause, position_); }
  bool at_end() const { return position_ == text_.size(); }
  bool ahead(std::u32string_view start) const {
    return std::u32string_view(text_).substr(position_).starts_with(start);
  }

  bool take(std::u32string_view start) {
    if (!ahead(start)) return false;
    position_ += start.size();
    return true;
  }

  char32_t next() {
    if (at_end()) reject("it ends too soon");
    return text_[position_++];
  }

  Expression any_of(const Readings& readings) const {
    const auto& [a, b, c] = readings;
    return {.kind = Kind::chars,
            .chars = (reading_ == Reading::surely_matches ? a & b & c : a | b | c) & CharSet::all()};
  }

  Expression choice(int depth) {
    if (depth > kMaxNesting) reject("groups nest too deeply");
    Expression options{.kind = Kind::choice};
    do {
      Expression& sequence = options.parts.emplace_back();
      while (!at_end() && !ahead(U"|") && !ahead(U")")) sequence.parts.push_back(repeated(atom(depth)));
    } while (take(U"|"));
    return options;
  }

  std::optional<int64_t> number() {
    std::optional<int64_t> value;
    while (!at_end() && text_[position_] >= '0' && text_[position_] <= '9') {
      value = value.value_or(0) * 10 + (next() - '0');
      if (*value > static_cast<int64_t>(kMaxNodes)) reject("a repetition is too long");
    }
    return value;
  }

  std::optional<Count> quantifier() {
    if (take(U"*")) return Count{};
    if (take(U"+")) return Count{.least = 1};
    if (take(U"?")) return Count{.most = 1};
    const size_t start = position_;
    if (!take(U"{")) return {};
    const std::optional<int64_t> least = number();
    const bool is_range = take(U",");
    const std::optional<int64_t> most = is_range ? number() : least;
    if ((!least && !is_range) || !take(U"}")) {
      position_ = start;
      return {};
    }
    if (!least) reject("{,n} is a repetition in Python and plain text in ECMAScript; write {0,n}");
    const Count count{*least, most.value_or(Count::kUnbounded)};
    if (count.empty()) reject("a repetition's bounds are out of order");
    return count;
  }

  Expression repeated(Expression part) {
    const std::optional<Count> count = quantifier();
    if (!count) return part;
    if (ahead(U"+")) reject("possessive repetition is not supported");
    take(U"?");  // Laziness does not change which texts match.
    Expression repeat{.kind = Kind::repeat, .count = *count};
    repeat.parts.push_back(std::move(part));
    return repeat;
  }

  Expression atom(int depth) {
    if (quantifier()) reject("there is nothing to repeat");
    if (take(U"(")) return group(depth);
    if (take(U"[")) return any_of(bracketed_class());
    if (take(U"^") || take(U"\\A")) return {.kind = Kind::text_start};
    if (take(U"\\Z") || take(U"\\z")) return {.kind = Kind::text_end};
    if (take(U"$")) {
      if (reading_ == Reading::surely_matches) return {.kind = Kind::text_end};
      const Expression last_newline{.kind = Kind::repeat, .parts = {any_of(alike(CharSet('\n')))}, .count = {0, 1}};
      return {.parts = {last_newline, {.kind = Kind::text_end}}};
    }
    if (take(U".")) {
      const CharSet newline('\n');
      return any_of(complement({CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}, newline, newline}));
    }
    if (const std::optional<Readings> readings = shorthand()) return any_of(*readings);
    return any_of(alike(CharSet(character())));
  }

  Expression group(int depth) {
    if (ahead(U"?=") || ahead(U"?!") || ahead(U"?<=") || ahead(U"?<!")) reject("lookaround is not supported");
    if (take(U"?P<") || take(U"?<")) {
      while (next() != '>') {
      }
    } else if (take(U"?") && !take(U":")) {
      reject("flags and other '(?' groups are not supported");
    }
    Expression inside = choice(depth + 1);
    if (!take(U")")) reject("a '(' is never closed");
    return inside;
  }

  std::optional<Readings> shorthand() {
    if (!ahead(U"\\") || position_ + 1 == text_.size()) return {};
    std::optional<Readings> readings = shorthand_class(text_[position_ + 1]);
    if (readings) position_ += 2;
    return readings;
  }

  Readings bracketed_class() {
    const bool negated = take(U"^");
    if (ahead(U"]")) reject("ECMAScript and Python differ on a ']' that starts a class; write '\\]'");
    Readings readings;
    while (!take(U"]")) {
      if (at_end()) reject("a '[' is never closed");
      const Readings item = class_item();
      for (size_t i = 0; i < readings.size(); ++i) readings[i] = readings[i] | item[i];
    }
    return negated ? complement(readings) : readings;
  }

  Readings class_item() {
    if (const std::optional<Readings> readings = shorthand()) return *readings;
    const char32_t first = take(U"\\b") ? '\b' : character();
    if (ahead(U"-]") || !take(U"-")) return alike(CharSet(first));
    if (shorthand()) reject("a range ends in a class");
    const char32_t last = character();
    if (last < first) reject("a range is out of order");
    return alike({{first, last}});
  }

  char32_t hexadecimal(int digits) {
    char32_t code = 0;
    for (int i = 0; i < digits; ++i) {
      const size_t place = std::u32string_view(U"0123456789abcdefABCDEF").find(next());
      if (place == std::u32string_view::npos) reject("an escape lacks a hexadecimal digit");
      code = code * 16 + static_cast<char32_t>(place < 16 ? place : place - 6);
    }
    if (code > kLastChar) reject("an escape is past the last character");
    return code;
  }

  char32_t character() {
    if (!take(U"\\")) return next();
    const char32_t code = next();
    if (code == 'x') return hexadecimal(2);
    if (code == 'u') return hexadecimal(4);
    if (code == 'U') return hexadecimal(8);
    if (code == '0' && !number()) return 0;
    if (const size_t place = std::u32string_view(U"tnvfr").find(code); place != std::u32string_view::npos) {
      return static_cast<char32_t>('\t' + place);
    }
    if (CharSet{{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}.contains(code)) {
      reject(fmt::format("the escape \\{} is not supported", static_cast<char>(code)));
    }
    return code;
  }

  std::u32string text_;
  Reading reading_;
  size_t position_ = 0;
};

// Thompson's construction, built from the end backwards.
class Graph {
 public:
  Graph(const Expression& whole, Anchoring anchoring) : nodes_(1) {
    const Expression any{.kind = Kind::repeat, .parts = {{.kind = Kind::chars, .chars = CharSet::all()}}};
    if (anchoring == Anchoring::whole_text) {
      start_ = add(whole, kMatch);
    } else {
      matched_ = add(any, kMatch);
      start_ = add(any, add(whole, *matched_));
    }
  }

  Automaton determinise() const {
    return Automaton::explore(closure({start_}, true), [&](const Automaton::Key& key, const Automaton::Link& link) {
      std::vector<Automaton::Edge> edges;
      for (const int node : key) {
        if (node != kMatch) edges.push_back({nodes_[node].chars, nodes_[node].next[0]});
      }
      partition_edges(edges,
                      [&](CharSet::Range chars, const std::vector<int>& to) { link(chars, closure(to, false)); });
      return !key.empty() && key[0] == kMatch;
    });
  }

 private:
  static constexpr int kMatch = 0;

  struct Node {
    Kind kind = Kind::choice;
    CharSet chars;
    std::vector<int> next;
  };

  void spend(size_t steps) const {
    if ((work_ += steps) > 25 * kMaxNodes || nodes_.size() > kMaxNodes) fail("it is too complex");
  }

  int add_node(Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  int add_repeat(const Expression& part, Count count, int after) {
    int start = after;
    if (count.most == Count::kUnbounded) {
      start = add_node({});
      const int body = add(part, start);
      nodes_[start].next = {body, after};
    } else {
      for (int64_t i = count.least; i < count.most; ++i) start = add_node({.next = {add(part, start), after}});
    }
    for (int64_t i = 0; i < count.least; ++i) start = add(part, start);
    return start;
  }

  // The node that matches `expression` and goes on to `after`.
  int add(const Expression& expression, int after) {
    spend(1);
    if (expression.kind == Kind::repeat) return add_repeat(expression.parts[0], expression.count, after);
    if (expression.kind == Kind::sequence) {
      for (size_t i = expression.parts.size(); i-- > 0;) after = add(expression.parts[i], after);
      return after;
    }
    if (expression.kind != Kind::choice) return add_node({expression.kind, expression.chars, {after}});
    Node fork;
    for (const Expression& part : expression.parts) fork.next.push_back(add(part, after));
    return add_node(std::move(fork));
  }

  // The nodes that read a character next, and kMatch where the text may end, in ascending order.
  Automaton::Key closure(const std::vector<int>& from, bool at_start) const {
    std::set<int> found;
    std::set<std::pair<int, bool>> seen;
    std::vector<std::pair<int, bool>> open;  // With whether the way there passed a `$`.
    open.reserve(from.size());
    for (const int node : from) open.emplace_back(node, false);
    while (!open.empty()) {
      const auto [number, ended] = open.back();
      open.pop_back();
      if (!seen.emplace(number, ended).second) continue;
      const Node& node = nodes_[number];
      if (number == matched_ && !ended) return {kMatch, node.next[0]};
      if (number == kMatch || (node.kind == Kind::chars && !ended)) found.insert(number);
      if (node.kind == Kind::chars || (node.kind == Kind::text_start && !at_start)) continue;
      for (const int next : node.next) open.emplace_back(next, ended || node.kind == Kind::text_end);
    }
    spend(seen.size());
    return {found.begin(), found.end()};
  }

  std::vector<Node> nodes_;
  int start_ = kMatch;
  std::optional<int> matched_;  // From this node on, any text matches.
  mutable size_t work_ = 0;
};

}  // namespace

Automaton compile_regex(std::string_view pattern, Anchoring anchoring, Reading reading) {
  if (valid_utf8_prefix(pattern) != pattern.size()) fail("it is not UTF-8");
  return Graph(Parser(pattern, reading).parse(), anchoring).determinise();
}

}  // namespace quire::grammar
