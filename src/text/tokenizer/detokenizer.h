#pragma once

#include <span>
#include <string>

#include "base/token.h"
#include "text/tokenizer/tokenizer.h"

namespace quire {

// Turns one reply's tokens into valid UTF-8 as they come. The tokenizer must outlive it.
class Detokenizer {
 public:
  // The text continues `prompt`: after one that has any text, the first token keeps its leading space.
  Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens, std::span<const TokenId> prompt = {});

  // The text that `id` completes. An unfinished character is held back; invalid bytes become U+FFFD. With
  // `keep`, a special token gives its text even where special tokens are skipped.
  std::string push(TokenId id, bool keep = false);
  // What was held back, as U+FFFD.
  std::string finish();

 private:
  bool is_silent(TokenId id) const;

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  bool at_start_;
  std::string unfinished_;
};

}  // namespace quire
