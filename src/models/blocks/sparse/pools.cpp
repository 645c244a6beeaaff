#include "models/blocks/sparse/pools.h"

#include <bit>

#include "base/error.h"

namespace quire {

Pools read_pools(const Config& config, std::string_view size_key, std::string_view budget_key) {
  constexpr int kMostTokens = 256;
  const int tokens = config.size(size_key);
  const int budget = config.size(budget_key);
  if (tokens > kMostTokens || !std::has_single_bit(static_cast<unsigned>(tokens))) {
    fail(ErrorKind::unsupported, "{}: {} is {}, but Quire's pools are a power of two up to {}", config.origin(),
         size_key, tokens, kMostTokens);
  }
  if (budget % tokens != 0) {
    fail("{}: {} is {}, which is not whole pools of {} tokens", config.origin(), budget_key, budget, tokens);
  }
  return {tokens, budget / tokens};
}

}  // namespace quire
