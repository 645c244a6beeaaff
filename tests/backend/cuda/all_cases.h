#pragma once

#include "backend/cases.h"

namespace quire::cuda {

// Every op in each type that a card of this kind computes in.
std::vector<harness::Case> all_cases(bool has_bfloat16);

}  // namespace quire::cuda
