#pragma once

#include <cstddef>
#include <memory>

#include "text/grammar/grammar.h"
#include "text/grammar/translate.h"

namespace quire::grammar {

// XGrammar's compiler over one vocabulary. Threads may share it.
class MatcherCompiler {
 public:
  struct Compiled {
    std::shared_ptr<const Grammar> grammar;
    size_t bytes = 0;
  };

  explicit MatcherCompiler(const Tokenizer& tokenizer);
  ~MatcherCompiler();

  Compiled compile(const Translation& translation);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quire::grammar
