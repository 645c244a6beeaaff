#pragma once

#include <cstdint>

namespace quire {

// What a Speculator knows of its drafter and its device.
struct SpeculationSettings {
  bool adaptive = true;
  int most_sequences = INT32_MAX;  // Nothing is drafted for a step of more.
  int lookahead = 0;               // This and the next two are DrafterNeeds'.
  double fixed_cost = 0;
  double token_cost = 0;
  bool is_accelerator = false;
};

}  // namespace quire
