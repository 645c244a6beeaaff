#pragma once

#include <set>
#include <string>

#include "text/grammar/grammar.h"

namespace quire::grammar {

// A spec as XGrammar receives it. XGrammar's own readers of schemas and regexes skip what they cannot enforce, so
// each of those has become EBNF.
struct Translation {
  bool is_structural_tag = false;
  std::string text;
  // A special token may be generated only where the spec names it, by its text or by its id.
  std::string named_text;
  std::set<TokenId> named_tokens;
};

Translation translate(const GrammarSpec& spec);

}  // namespace quire::grammar
