#include "text/tokenizer/detokenizer.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace quire {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens, std::span<const TokenId> prompt)
    : tokenizer_(&tokenizer),
      skip_special_tokens_(skip_special_tokens),
      at_start_(std::all_of(prompt.begin(), prompt.end(), [this](TokenId id) { return is_silent(id); })) {}

bool Detokenizer::is_silent(TokenId id) const {
  return tokenizer_->bytes(id).empty() || (skip_special_tokens_ && tokenizer_->is_special(id));
}

std::string Detokenizer::push(TokenId id, bool keep) {
  if (!keep && is_silent(id)) return {};
  std::string_view bytes = tokenizer_->bytes(id);
  if (std::exchange(at_start_, false) && tokenizer_->strips_leading_space() && bytes.starts_with(' ')) {
    bytes.remove_prefix(1);
  }
  unfinished_ += bytes;
  size_t complete = 0;
  while (complete < unfinished_.size()) {
    const Utf8Character character = first_character(std::string_view(unfinished_).substr(complete));
    if (character.state == Utf8Character::State::unfinished) break;
    complete += character.size;
  }
  std::string text = to_valid_utf8(std::string_view(unfinished_).substr(0, complete));
  unfinished_.erase(0, complete);
  return text;
}

std::string Detokenizer::finish() { return to_valid_utf8(std::exchange(unfinished_, {})); }

}  // namespace quire
