#pragma once

#include <string>
#include <vector>

#include "backend/compiler.h"
#include "engine/info.h"
#include "engine/options.h"
#include "engine/speculation/plan.h"
#include "models/family.h"

namespace quire {

// All that is decided about a model on a device before any weight is read.
struct ModelPlan {
  RecordedModel recorded;
  CompileOptions limits;
  CompilePlan needs;
  EngineInfo info;          // Without the fingerprint, and until fit_memory() with no pages.
  size_t budget_bytes = 0;  // Set by fit_memory().
  std::string description;  // Of the program without a drafter, for the fingerprint.
  SpeculationPlan speculation;
};

ModelPlan plan_model(Checkpoint& checkpoint, const EngineOptions& options, const Backend& backend);

// Sizes the cache, and shortens the context to it unless --max-model-len is given. Fails where the model does not fit.
void fit_memory(ModelPlan& plan, const EngineOptions& options, const Device& device);

// For people, a line at a time.
std::vector<std::string> describe(const ModelPlan& plan);

}  // namespace quire
