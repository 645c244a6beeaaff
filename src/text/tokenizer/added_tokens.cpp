#include "text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "text/tokenizer/utf8.h"

namespace quire {
namespace {

bool is_space(Utf8Character character) {
  const char32_t code = character.code;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Letters, marks, digits, connectors and joiners.
bool is_word(Utf8Character character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character.code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         character.code == 0x200C || character.code == 0x200D;
}

bool touches_word(std::string_view text, ByteRange range) {
  return (range.begin > 0 && is_word(last_character(text.substr(0, range.begin)))) ||
         (range.end < text.size() && is_word(first_character(text.substr(range.end))));
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_character(text))) text.remove_suffix(last_character(text).size);
  return text;
}

size_t after_space(std::string_view text, size_t position) {
  while (position < text.size()) {
    const Utf8Character character = first_character(text.substr(position));
    if (!is_space(character)) break;
    position += character.size;
  }
  return position;
}

}  // namespace

std::span<const ByteRange> overlapping(std::span<const ByteRange> ranges, ByteRange range) {
  const auto first =
      std::partition_point(ranges.begin(), ranges.end(), [&](ByteRange r) { return r.end <= range.begin; });
  return {first, std::partition_point(first, ranges.end(), [&](ByteRange r) { return r.begin < range.end; })};
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::stable_sort(tokens_.begin(), tokens_.end(), [](const auto& a, const auto& b) { return a.content < b.content; });
  for (const AddedToken& token : tokens_) {
    first_bytes_.set(static_cast<uint8_t>(token.content[0]));
    has_special_ |= token.special;
  }
}

// The sorted list is walked as a trie: each byte narrows it to the tokens that share one more byte with the text.
const AddedToken* AddedTokenFinder::longest_at(std::string_view text, size_t position,
                                               std::span<const ByteRange> plain) const {
  const AddedToken* longest = nullptr;
  auto first = tokens_.begin();
  auto last = tokens_.end();
  for (size_t depth = 0; first != last && position + depth < text.size(); ++depth) {
    const auto byte = static_cast<uint8_t>(text[position + depth]);
    const auto byte_of = [&](const AddedToken& token) { return static_cast<uint8_t>(token.content[depth]); };
    first = std::partition_point(first, last, [&](const AddedToken& token) { return byte_of(token) < byte; });
    last = std::partition_point(first, last, [&](const AddedToken& token) { return byte_of(token) == byte; });
    for (; first != last && first->content.size() == depth + 1; ++first) {
      if (!first->special || overlapping(plain, {position, position + depth + 1}).empty()) longest = &*first;
    }
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, std::span<const ByteRange> plain, std::vector<TokenId>& ids,
                             const std::function<void(ByteRange)>& on_text) const {
  size_t done = 0;
  for (size_t position = 0; position < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[position])] ? longest_at(text, position, plain) : nullptr;
    if (token == nullptr) {
      ++position;
      continue;
    }
    const ByteRange match{position, position + token->content.size()};
    position = match.end;
    if (token->single_word && touches_word(text, match)) continue;
    std::string_view before = text.substr(done, match.begin - done);
    if (token->strip_left) before = without_trailing_space(before);
    if (!before.empty()) on_text({done, done + before.size()});
    ids.push_back(token->id);
    if (token->strip_right) position = after_space(text, position);
    done = position;
  }
  if (done < text.size()) on_text({done, text.size()});
}

}  // namespace quire
