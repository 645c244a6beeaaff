#include "text/grammar/ebnf.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace quire::grammar {
namespace {

constexpr size_t kMaxRules = 50'000;
constexpr int64_t kMaxRepeats = 1'000'000;
// XGrammar tries the whole vocabulary in each state, and counting characters multiplies the states.
constexpr int64_t kMaxCountingStates = 768;
constexpr int kMaxWideEdges = 5000;

constexpr std::string_view kShortEscaped = "\"\\\b\f\n\r\t";
constexpr std::string_view kShortEscapes = "\"\\bfnrt";

CharSet escaped_in_json() { return {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}; }

std::string class_member(char32_t code) {
  const auto number = static_cast<uint32_t>(code);
  return code > 0xFFFF ? fmt::format("\\U{:08x}", number) : fmt::format("\\u{:04x}", number);
}

Ebnf::Symbol char_class(const CharSet& chars, bool negated = false) {
  const CharSet listed = negated ? ~chars | CharSet{{0xD800, 0xDFFF}} : chars;
  std::string text = negated ? "[^" : "[";
  for (const auto [first, last] : listed.ranges()) {
    text += first == last ? class_member(first) : class_member(first) + "-" + class_member(last);
  }
  return {text + "]"};
}

std::optional<char32_t> only_char(const CharSet& chars) {
  const auto [first, last] = chars.ranges().front();
  return chars.ranges().size() == 1 && first == last ? std::optional(first) : std::nullopt;
}

std::string json_escaped(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (const size_t place = kShortEscaped.find(byte); place != std::string_view::npos) {
      escaped += {'\\', kShortEscapes[place]};
    } else if (static_cast<uint8_t>(byte) < 0x20) {
      escaped += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

std::string repeat_suffix(Count count) {
  if (count == Count{1, 1}) return "";
  if (count == Count{}) return "*";
  if (count.least > kMaxRepeats)
    fail("it asks for at least {} of something; the limit is {}", count.least, kMaxRepeats);
  if (count.most == Count::kUnbounded) return fmt::format("{{{},}}", count.least);
  return fmt::format("{{{},{}}}", count.least, std::min(count.most, kMaxRepeats));
}

}  // namespace

Ebnf::Symbol Ebnf::literal(std::string_view text, Escaping escaping) {
  return {'"' + json_escaped(escaping == Escaping::json ? json_escaped(text) : text) + '"'};
}

Ebnf::Symbol Ebnf::repeat(Symbol symbol, Count count) {
  symbol.count = count;
  return symbol;
}

Ebnf::Symbol Ebnf::rule(std::vector<Sequence> alternatives) {
  if (rules_.size() == kMaxRules) fail("it is too large: its grammar passes {} rules", kMaxRules);
  rules_.push_back(std::move(alternatives));
  return {.rule = static_cast<int>(rules_.size()) - 1};
}

void Ebnf::add(const Symbol& rule, Sequence alternative) { rules_[rule.rule].push_back(std::move(alternative)); }

// What follows the backslash for one of `chars`.
Ebnf::Symbol Ebnf::escape_of(const CharSet& chars) {
  const auto known = std::ranges::find(escapes_, chars, &std::pair<CharSet, Symbol>::first);
  if (known != escapes_.end()) return known->second;
  const Symbol escape = rule();
  for (const auto [first, last] : chars.ranges()) {
    for (char32_t code = first; code <= last; ++code) {
      add(escape, {literal(json_escaped(std::string(1, static_cast<char>(code))).substr(1))});
    }
  }
  return escapes_.emplace_back(chars, escape).second;
}

Ebnf::Symbol Ebnf::spell_states(const Automaton& texts, Escaping escaping, std::string_view closing) {
  const std::vector<Automaton::State>& states = texts.states();
  std::vector<int> entries(states.size());
  entries[0] = 2;
  for (const auto& state : states) {
    for (const auto& edge : state.edges) entries[edge.target] += only_char(edge.chars) ? 1 : 2;
  }
  // A state in the middle of a fixed word needs no rule.
  const auto is_inside_word = [&](int number) {
    const Automaton::State& state = states[number];
    return entries[number] == 1 && !state.accepts && state.edges.size() == 1 && only_char(state.edges[0].chars);
  };
  std::vector<Symbol> rules(states.size());
  for (int number = 0; number < std::ssize(states); ++number) {
    if (!is_inside_word(number)) rules[number] = rule();
  }
  const auto add_edge = [&](const Symbol& from, const Automaton::Edge* edge) {
    const auto rest = [&] { return states[edge->target].edges.empty() ? literal(closing) : rules[edge->target]; };
    if (only_char(edge->chars)) {
      std::string word;
      for (;; edge = states[edge->target].edges.data()) {
        append_utf8(word, *only_char(edge->chars));
        if (!is_inside_word(edge->target)) return add(from, {literal(word, escaping), rest()});
      }
    }
    const bool is_wide = edge->chars.contains('t') && edge->chars.contains('e');
    if (is_wide && ++wide_edges_ > kMaxWideEdges) {
      fail("it is too large: more than {} places in it allow most letters", kMaxWideEdges);
    }
    const CharSet escaped = escaping == Escaping::json ? edge->chars & escaped_in_json() : CharSet();
    if (const CharSet plain = edge->chars & ~escaped; !plain.empty()) add(from, {char_class(plain), rest()});
    if (!escaped.empty()) add(from, {literal("\\"), escape_of(escaped), rest()});
  };
  for (int number = 0; number < std::ssize(states); ++number) {
    if (is_inside_word(number)) continue;
    if (states[number].accepts) add(rules[number], {literal(closing)});
    for (const auto& edge : states[number].edges) add_edge(rules[number], &edge);
  }
  return rules[0];
}

Ebnf::Symbol Ebnf::spell_run(const CharSet& chars, Count length, std::string_view closing) {
  // XGrammar counts quickly only in a negated class that is followed by an ASCII character outside it.
  const auto next = static_cast<uint8_t>(closing.empty() ? 0x80 : closing[0]);
  if (next < 0x80 && !chars.contains(next)) return rule({{repeat(char_class(chars, true), length), literal(closing)}});

  // Otherwise it tries every token at each step of a repeat past 128, so a long run is made of blocks.
  constexpr int64_t kBlock = 64;
  const Symbol one = char_class(chars);
  const Symbol block = rule({{repeat(one, {kBlock, kBlock})}});
  const auto exactly = [](const Symbol& symbol, int64_t count) { return repeat(symbol, {count, count}); };
  Sequence run = {exactly(block, length.least / kBlock), exactly(one, length.least % kBlock)};
  if (length.most == Count::kUnbounded) {
    run.push_back(repeat(one, {}));
  } else {
    const int64_t optional = length.most - length.least;
    const int64_t blocks = std::max<int64_t>(optional / kBlock - 1, 0);
    run.insert(run.end(), {repeat(block, {0, blocks}), repeat(one, {0, optional - blocks * kBlock})});
  }
  run.push_back(literal(closing));
  return rule({std::move(run)});
}

Ebnf::Symbol Ebnf::spell(const Automaton& texts, Count length, Escaping escaping, std::string_view closing) {
  if (texts.empty()) return rule();
  const Count own = texts.lengths();
  length = length & own;
  if (length.empty()) return rule();

  // A long run of one class is a repeat. Escapes would make that slow, so they are left out.
  const int64_t counted = length.most == Count::kUnbounded ? length.least : length.most;
  if (const std::optional<CharSet> chars = texts.repeated_class(); chars && counted > 4) {
    const CharSet plain = escaping == Escaping::json ? *chars & ~escaped_in_json() : *chars;
    if (!plain.empty()) return spell_run(plain, length, closing);
  }
  if (own.most == Count::kUnbounded && length.most != Count::kUnbounded) {
    length.most =
        std::min(length.most, length.least + std::max<int64_t>(32, kMaxCountingStates / std::ssize(texts.states())));
  }
  const Automaton bounded = texts.with_length(length);
  return bounded.empty() ? rule() : spell_states(bounded, escaping, closing);
}

std::vector<bool> Ebnf::finishing_rules() const {
  struct Alternative {
    int rule;
    int waiting;
  };
  std::vector<Alternative> alternatives;
  std::vector<std::vector<size_t>> users(rules_.size());
  std::vector<int> finished;
  for (int rule = 0; rule < std::ssize(rules_); ++rule) {
    for (const Sequence& sequence : rules_[rule]) {
      int waiting = 0;
      for (const Symbol& symbol : sequence) {
        if (symbol.rule < 0 || symbol.count.least == 0) continue;
        users[symbol.rule].push_back(alternatives.size());
        ++waiting;
      }
      alternatives.push_back({rule, waiting});
      if (waiting == 0) finished.push_back(rule);
    }
  }
  std::vector<bool> finishes(rules_.size());
  for (size_t i = 0; i < finished.size(); ++i) {
    const int rule = finished[i];
    if (finishes[rule]) continue;
    finishes[rule] = true;
    for (const size_t user : users[rule]) {
      if (--alternatives[user].waiting == 0) finished.push_back(alternatives[user].rule);
    }
  }
  return finishes;
}

std::optional<std::string> Ebnf::print(const Symbol& root) const {
  const std::vector<bool> finishes = finishing_rules();
  if (!finishes[root.rule]) return {};
  const auto is_dead = [&](const Symbol& symbol) { return symbol.rule >= 0 && !finishes[symbol.rule]; };

  std::vector<bool> queued(rules_.size());
  std::vector<int> queue = {root.rule};
  queued[root.rule] = true;
  std::string text = fmt::format("root ::= r{}\n", root.rule);
  for (size_t i = 0; i < queue.size(); ++i) {
    text += fmt::format("r{}", queue[i]);
    std::string_view separator = " ::=";
    for (const Sequence& sequence : rules_[queue[i]]) {
      if (std::ranges::any_of(sequence, [&](const Symbol& s) { return is_dead(s) && s.count.least > 0; })) continue;
      text += std::exchange(separator, " |");
      const size_t start = text.size();
      for (const Symbol& symbol : sequence) {
        if (is_dead(symbol) || symbol.count.most == 0 || symbol.terminal == "\"\"") continue;
        text +=
            " " + (symbol.rule < 0 ? symbol.terminal : fmt::format("r{}", symbol.rule)) + repeat_suffix(symbol.count);
        if (symbol.rule < 0 || queued[symbol.rule]) continue;
        queued[symbol.rule] = true;
        queue.push_back(symbol.rule);
      }
      if (text.size() == start) text += " \"\"";
    }
    text += '\n';
  }
  return text;
}

}  // namespace quire::grammar
