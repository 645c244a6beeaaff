#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/token.h"

namespace quire::grammar {

// The allowed token that starts with every other allowed token, if there is one: its text must then come next.
inline std::optional<TokenId> forced_token(std::span<const uint32_t> mask, std::span<const std::string> texts) {
  std::optional<TokenId> forced;
  std::string_view longest;
  for (size_t word = 0; word < mask.size(); ++word) {
    for (uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      const size_t token = 32 * word + static_cast<size_t>(std::countr_zero(bits));
      const std::string_view text = texts[token];
      if (longest.starts_with(text) && text != longest) continue;
      if (!text.starts_with(longest)) return std::nullopt;
      longest = text;
      forced = static_cast<TokenId>(token);
    }
  }
  return forced;
}

}  // namespace quire::grammar
