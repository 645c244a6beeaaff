#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/automaton.h"

namespace quire::grammar {

// How the characters of a text are written.
enum class Escaping { none, json };

// A grammar under construction, which prints as XGrammar's EBNF.
class Ebnf {
 public:
  struct Symbol {
    std::string terminal;
    int rule = -1;
    Count count{1, 1};
  };
  using Sequence = std::vector<Symbol>;

  static Symbol literal(std::string_view text, Escaping escaping = Escaping::none);
  static Symbol repeat(Symbol symbol, Count count);

  // More alternatives may be added later. A rule that has none matches nothing.
  Symbol rule(std::vector<Sequence> alternatives = {});
  void add(const Symbol& rule, Sequence alternative);

  // Any of `texts` that has this length, then `closing`. Where `length` is costly, a lower maximum is used.
  Symbol spell(const Automaton& texts, Count length = {}, Escaping escaping = Escaping::none,
               std::string_view closing = {});

  // Leaves out each alternative that can never finish, so that a reply cannot enter a dead end. Nothing where `root`
  // itself cannot finish.
  std::optional<std::string> print(const Symbol& root) const;

 private:
  Symbol spell_states(const Automaton& texts, Escaping escaping, std::string_view closing);
  Symbol spell_run(const CharSet& chars, Count length, std::string_view closing);
  Symbol escape_of(const CharSet& chars);
  std::vector<bool> finishing_rules() const;

  std::vector<std::vector<Sequence>> rules_;
  std::vector<std::pair<CharSet, Symbol>> escapes_;
  int wide_edges_ = 0;
};

}  // namespace quire::grammar
