#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"

// Masks as TokenConstraint has them. A token past the end of one is not allowed.
namespace quire::grammar {

inline bool is_allowed(std::span<const uint32_t> mask, TokenId token) {
  const auto word = static_cast<size_t>(token) / 32;
  return word < mask.size() && (mask[word] >> token % 32 & 1) != 0;
}

inline void set_allowed(std::span<uint32_t> mask, TokenId token, bool allowed) {
  const auto word = static_cast<size_t>(token) / 32;
  if (word >= mask.size()) return;
  const uint32_t bit = 1U << token % 32;
  mask[word] = allowed ? mask[word] | bit : mask[word] & ~bit;
}

}  // namespace quire::grammar
