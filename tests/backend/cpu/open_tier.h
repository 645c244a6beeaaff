#pragma once

#include "backend/cpu/backend.h"
#include "backend/cpu/tier.h"

namespace quire::cpu {

inline Backend open_tier(Tier tier, int threads) {
  return open({.threads = threads, .cpu_tier = std::string(name_of(tier))});
}

}  // namespace quire::cpu
