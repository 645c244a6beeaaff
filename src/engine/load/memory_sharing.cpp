#include "engine/load/memory_sharing.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "engine/cache/sequence_cache.h"
#include "engine/load/memory_budget.h"
#include "engine/load/model_setup.h"

namespace quire {
namespace {

size_t total_of(std::span<const MemoryNeeds> models, size_t MemoryNeeds::* part) {
  size_t total = 0;
  for (const MemoryNeeds& model : models) total += model.*part;
  return total;
}

size_t common_budget(std::span<const MemoryNeeds> models) {
  return std::ranges::min(models, {}, &MemoryNeeds::budget).budget;
}

size_t room_for_caches(std::span<const MemoryNeeds> models) {
  const size_t spare = common_budget(models) - std::min(total_of(models, &MemoryNeeds::fixed), common_budget(models));
  return models.front().is_on_host ? spare / 2 : spare;
}

// Raises each cache towards `goal` by an even share of `room`. What one does not need goes to the others.
void raise_caches(std::span<const MemoryNeeds> models, size_t MemoryNeeds::* goal, size_t idle_shares, size_t& room,
                  std::vector<size_t>& caches) {
  const auto wanted = [&](size_t i) { return models[i].*goal - caches[i]; };
  std::vector<size_t> order(models.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(wanted(i), i); });
  for (size_t left = order.size(); const size_t i : order) {
    const size_t given = std::min(wanted(i), room / (left-- + idle_shares));
    caches[i] += given;
    room -= given;
  }
}

}  // namespace

MemoryNeeds MemoryPlanner::plan(Checkpoint& checkpoint, const EngineOptions& options) {
  const Backend backend = open_backend(options.backend);
  const DeviceInfo& device = backend.device->info();
  const bool is_on_host = !device.is_accelerator || device.shares_host_memory;
  const std::string name = is_on_host ? "the host" : fmt::format("{}:{}", device.backend, device.index);
  const DeviceMemory& memory = memory_.try_emplace(name, backend.device->memory()).first->second;

  const ModelSetup setup = set_up_model(checkpoint, options, backend);
  const ProgramNeeds needs = total_needs(setup);
  const MemoryBudget alone = budget_memory(device, memory, needs, setup.limits, setup.info, options);
  const int least_pages = options.kv_cache_memory_bytes ? alone.pages : pages_needed(setup.info, alone.max_model_len);
  return {.device = name,
          .budget = alone.bytes,
          .is_on_host = is_on_host,
          .fixed = needs.weight_bytes + needs.working_bytes,
          .least_cache = static_cast<size_t>(least_pages) * needs.page_bytes,
          .most_cache = static_cast<size_t>(alone.pages) * needs.page_bytes};
}

bool fit_together(std::span<const MemoryNeeds> models) {
  return models.size() == 1 || total_of(models, &MemoryNeeds::least_cache) <= room_for_caches(models);
}

std::vector<size_t> share_caches(std::span<const MemoryNeeds> models, int more_to_come) {
  if (const size_t fixed = total_of(models, &MemoryNeeds::fixed); fixed > common_budget(models)) {
    fail(ErrorKind::exhausted,
         "{} models need {} for weights and to work in, but the budget on {} is {}; --models-max lets them take turns",
         models.size(), format_bytes(fixed), models.front().device, format_bytes(common_budget(models)));
  }
  size_t room = std::max(room_for_caches(models), models.size() == 1 ? models.front().least_cache : 0);
  std::vector<size_t> caches(models.size());
  raise_caches(models, &MemoryNeeds::least_cache, 0, room, caches);
  raise_caches(models, &MemoryNeeds::most_cache, static_cast<size_t>(more_to_come), room, caches);
  return caches;
}

}  // namespace quire
