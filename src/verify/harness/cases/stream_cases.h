#pragma once

#include "verify/harness/cases/cases.h"

namespace quire::harness {

// The ops of program/ops/streams.h, alone and in the runs that a backend may fuse.
std::vector<Case> stream_cases(Precision precision);

}  // namespace quire::harness
