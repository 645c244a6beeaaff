#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "base/token.h"

namespace quire {

// What to do to the logits from which one token is picked, before the temperature. Logprobs are not affected.
struct LogitChanges {
  std::vector<std::pair<TokenId, float>> biases;  // Each is added to its token's logit. -infinity bans the token.
  std::vector<TokenId> allowed;                   // If not empty, every other token is banned.
};

// Says how to pick the token after `reply`. It must be a function of its arguments alone: one rule serves all of a
// request's choices, and is also asked about drafts that are then rejected. The engine's thread calls it, and an Error
// that it throws fails that request alone.
using LogitsRule = std::function<LogitChanges(std::span<const TokenId> prompt, std::span<const TokenId> reply)>;

}  // namespace quire
