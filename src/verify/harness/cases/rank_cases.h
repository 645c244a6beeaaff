#pragma once

#include "verify/harness/cases/cases.h"

namespace quire::harness {

// Combine and Handover on a rank that is all its own peers, and one rank's share of an Embed and of Experts.
std::vector<Case> rank_cases(Precision precision);

}  // namespace quire::harness
