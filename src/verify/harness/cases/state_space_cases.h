#pragma once

#include <functional>

#include "verify/harness/cases/cases.h"

namespace quire::harness {

struct StateSpaceShape {
  int heads = 0;
  int groups = 0;
  int key_size = 0;
  int value_size = 0;
  bool limits_steps = false;
  std::vector<int> lengths = {53, 1, 16, 33};
};

Case state_space_case(Precision precision, const StateSpaceShape& shape);
std::vector<Case> state_space_cases(Precision precision);

// One token of the recurrence. `columns` holds each column of each head's matrix, and is empty at a sequence's start.
std::vector<double> advance_state_space(const StateSpace& op, const std::function<std::vector<double>(ValueId)>& read,
                                        std::vector<std::vector<double>>& columns);

}  // namespace quire::harness
