#pragma once

#include <string_view>

#include "checkpoint/config/config.h"

namespace quire {

// An indexer's choice among pools of consecutive tokens.
struct Pools {
  int tokens = 0;  // In each.
  int kept = 0;
};

// From the config's size of a pool, and its number of tokens that are chosen.
Pools read_pools(const Config& config, std::string_view size_key, std::string_view budget_key);

}  // namespace quire
