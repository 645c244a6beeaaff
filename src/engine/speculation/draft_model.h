#pragma once

#include "engine/speculation/drafter.h"

namespace quire {

// A smaller model of any family, with the target's vocabulary, on the target's device.
std::unique_ptr<DrafterPlan> plan_draft_model(const SpeculationOptions& options);

}  // namespace quire
