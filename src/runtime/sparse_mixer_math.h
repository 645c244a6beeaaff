#pragma once

#include "runtime/portable_math.h"

namespace quire {

// SparseMixer for one token. `routes` takes `slots` indices, and then their weights.
QUIRE_PORTABLE void mix_sparsely(const float* logits, int experts, float margin, int slots, float* routes) {
  bool all_finite = true;
  for (int expert = 0; expert < experts; ++expert) all_finite = all_finite && fabsf(logits[expert]) < INFINITY;
  for (int slot = 0, last = -1; slot < slots; ++slot) {
    routes[slot] = static_cast<float>(slot);
    routes[slots + slot] = NAN;
    if (!all_finite) continue;
    const auto is_left = [=](int expert) {
      return last < 0 || logits[expert] < logits[last] || (logits[expert] == logits[last] && expert > last);
    };
    int best = -1;
    for (int expert = 0; expert < experts; ++expert) {
      if (is_left(expert) && (best < 0 || logits[expert] > logits[best])) best = expert;
    }
    float sum = 0;
    for (int expert = 0; expert < experts; ++expert) {
      const float gap = logits[best] - logits[expert];
      if (is_left(expert) && gap <= margin * fmaxf(fabsf(logits[expert]), logits[best])) sum += portable_exp(-gap);
    }
    routes[slot] = static_cast<float>(best);
    routes[slots + slot] = 1 / sum;
    last = best;
  }
}

}  // namespace quire
