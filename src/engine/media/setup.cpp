#include "engine/media/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "base/log.h"
#include "program/entry_points.h"

namespace quire {
namespace {

struct DeviceLimits {
  int frame_tokens;  // Unless the options say otherwise.
  int pass_patches;
  size_t spare_bytes;
};
// A CPU is saturated by one small image, and would take minutes over one of more tokens than this.
constexpr DeviceLimits kCpuLimits = {4096, 1024, size_t{256} << 20};
constexpr DeviceLimits kAcceleratorLimits = {INT32_MAX, 16384, size_t{2} << 30};

TowerPlan plan_tower(Tower tower, const DeviceLimits& limits, const Backend& backend) {
  const int frame_patches = checked_mul(tower.max_tokens, tower.block_patches(), "the patches of a frame");
  tower.program.max_tokens = std::max(frame_patches, limits.pass_patches);
  tower.program.max_outputs = tower.program.max_tokens / tower.block_patches();
  TowerPlan plan{.tower = std::move(tower),
                 .limits = {.max_sequences = static_cast<int>(TowerPass::kMostFrames),
                            .max_length = frame_patches,
                            .use_graphs = false,
                            .first_rank_only = true},
                 .pass_patches = limits.pass_patches};
  plan.needs = backend.compiler->plan(plan.tower.program, plan.limits);
  const int pages = TowerPass::most_pages(plan.tower, backend.device->info().page_tokens);
  plan.cache_bytes = static_cast<size_t>(pages) * plan.needs.page_bytes;
  return plan;
}

void make_room_for_frame(int tokens, const EngineOptions& options, EngineInfo& info) {
  // Without the rows of those that decode, a frame might wait for all of them to end.
  const int least = options.max_num_batched_tokens ? tokens : checked_add(tokens, info.max_num_seqs, "a step's tokens");
  if (options.max_num_batched_tokens.value_or(least) < least) {
    log_warning(
        "--max-num-batched-tokens is raised to {}, since this model takes an image in one step; give "
        "--language-model-only to keep it at {}",
        least, info.max_num_batched_tokens);
  }
  info.max_num_batched_tokens = std::max(info.max_num_batched_tokens, least);
}

}  // namespace

MediaSetup set_up_media(RecordedModel& model, const EngineOptions& options, const Backend& backend, EngineInfo& info) {
  if (model.towers.empty()) return {};
  if (options.max_frame_tokens.value_or(1) < 1) fail("the most pixels of an image are fewer than those of one token");
  const bool is_accelerator = backend.device->info().is_accelerator;
  const DeviceLimits& limits = is_accelerator ? kAcceleratorLimits : kCpuLimits;
  const Work text = work_of(model.program, entry_points(model.program).front());
  MediaSetup setup{.description = describe(model.program),
                   .token_work = std::max(text.per_token, 1.0),
                   .spare_bytes = limits.spare_bytes,
                   .working_bytes = is_accelerator ? 0 : limits.spare_bytes};
  for (Tower& tower : std::exchange(model.towers, {})) {
    setup.description += fmt::format("{}blocks {}x{} window {} but {}\n", describe(tower.program), tower.merge_height,
                                     tower.merge_width, tower.window, fmt::join(tower.whole_layers, " "));
    if (!tower.is_fixed && tower.modalities.front() != Modality::audio) {
      tower.max_tokens = std::min({tower.max_tokens,
                                   options.max_frame_tokens.value_or(std::min(tower.usual_tokens, limits.frame_tokens)),
                                   info.max_model_len});
    }
    if (!tower.inputs.rope_axes.empty()) info.position_axes = 3;
    if (tower.inputs.both_ways) make_room_for_frame(tower.max_tokens, options, info);
    info.media_both_ways = info.media_both_ways || tower.inputs.both_ways;

    const TowerPlan& plan = setup.towers.emplace_back(plan_tower(std::move(tower), limits, backend));
    setup.weight_bytes += plan.needs.weight_bytes;
    setup.working_bytes += plan.needs.working_bytes + plan.cache_bytes;
    for (const Modality modality : plan.tower.modalities) {
      info.encoders.push_back({modality, plan.tower.row_width, plan.tower.merge_height, plan.tower.merge_width,
                               plan.limits.max_length, plan.tower.is_fixed});
    }
  }
  return setup;
}

}  // namespace quire
