#pragma once

#include "engine/speculation/drafter.h"

namespace quire {

// Guesses that a sequence goes on as it did where its last tokens came before.
std::unique_ptr<DrafterPlan> plan_ngram_drafter(const SpeculationOptions& options);

}  // namespace quire
