#pragma once

#include "verify/harness/cases/cases.h"

namespace quire::harness {

// FrameConvolution and NearAttention.
std::vector<Case> frame_cases(Precision precision);

}  // namespace quire::harness
