#include "engine/speculation/plan.h"

#include "base/log.h"
#include "engine/loaded_model.h"
#include "engine/model_plan.h"

namespace quire {

void attach_drafter(Checkpoint& target, const EngineOptions& options, const Numerics& numerics, ModelPlan& plan) {
  if (!options.speculation) return;
  if (plan.info.task != Task::generate) fail("--speculative-config is given, but this model does not generate text");
  plan.speculation.drafter = plan_drafter(target, options);
  plan.speculation.drafter->extend(plan.recorded.program, numerics);
  plan.info.cache_groups = plan.recorded.program.cache_groups;
}

void plan_speculation(const EngineOptions& options, const Backend& backend, ModelPlan& plan) {
  if (!plan.speculation.drafter) return;
  plan.speculation.needs = plan.speculation.drafter->plan(plan, options, backend);
  plan.info.max_drafts = plan.speculation.needs.max_drafts;
}

CompilePlan needs_with_drafter(const ModelPlan& plan) {
  CompilePlan needs = plan.needs;
  needs.weight_bytes += plan.speculation.needs.weight_bytes;
  needs.working_bytes += plan.speculation.needs.working_bytes;
  needs.page_bytes += plan.speculation.needs.page_bytes;
  return needs;
}

void load_drafter(const ModelPlan& plan, const EngineOptions& options, LoadedModel& model) {
  if (!options.speculation) return;
  const DrafterNeeds& needs = plan.speculation.needs;
  model.drafter = plan.speculation.drafter->load(plan, model);
  model.info.page_salt += plan.speculation.drafter->identity();
  model.speculation = {.adaptive = options.speculation->adaptive,
                       .most_sequences = options.speculation->disable_by_batch_size.value_or(INT32_MAX),
                       .lookahead = needs.lookahead,
                       .fixed_cost = needs.fixed_cost,
                       .token_cost = needs.token_cost,
                       .is_accelerator = model.backend.device->info().is_accelerator};
}

void log_speculation(const ModelPlan& plan, const EngineOptions& options) {
  if (!options.speculation) return;
  const DrafterNeeds& needs = plan.speculation.needs;
  log_info("speculation: {}, {} {} drafts a step", name_of(options.speculation->method),
           options.speculation->adaptive ? "up to" : "always", needs.max_drafts);
  if (needs.weight_bytes > 0) {
    log_info("drafter's memory: weights {}, working space {}, KV cache {}", format_bytes(needs.weight_bytes),
             format_bytes(needs.working_bytes), format_bytes(static_cast<size_t>(plan.info.pages) * needs.page_bytes));
  }
  for (const KernelChoice& choice : needs.kernels) log_info("drafter's kernel: {} -> {}", choice.op, choice.kernel);
}

}  // namespace quire
