#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"

namespace quire {

// Limits which token may come next in one reply. The engine calls it from its own thread; an Error that it throws
// fails that request alone.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;

  // Sets bit `id % 32` of `mask[id / 32]` for each allowed token and clears the rest. Returns false, leaving `mask`
  // unspecified, where every token is allowed.
  virtual bool fill_mask(std::span<uint32_t> mask) = 0;

  virtual void accept(TokenId token) = 0;
};

}  // namespace quire
