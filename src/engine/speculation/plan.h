#pragma once

#include <memory>

#include "engine/speculation/drafter.h"

namespace quire {

// Speculation's part in loading a model. Each function does nothing without --speculative-config.
struct SpeculationPlan {
  std::shared_ptr<DrafterPlan> drafter;
  DrafterNeeds needs;
};

// Before the target is laid out.
void attach_drafter(Checkpoint& target, const EngineOptions& options, const Numerics& numerics, ModelPlan& plan);

// After the target is planned.
void plan_speculation(const EngineOptions& options, const Backend& backend, ModelPlan& plan);

// What the target and its drafter take together.
CompilePlan needs_with_drafter(const ModelPlan& plan);

// After the target is compiled.
void load_drafter(const ModelPlan& plan, const EngineOptions& options, LoadedModel& model);

// Logs the drafter's memory and kernels.
void log_speculation(const ModelPlan& plan, const EngineOptions& options);

}  // namespace quire
