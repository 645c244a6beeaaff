#include "engine/adapters/adapter_setup.h"

#include "base/log.h"
#include "engine/adapters/adapter.h"
#include "program/adapters.h"
#include "runtime/ranks/ranks.h"

namespace quire {
namespace {

constexpr int kMostSlots = 1024;
constexpr int kGreatestRank = 512;

// Rank 0 sends images of its own whole space, in which the others must find their modules.
void compare_spaces(Ranks& ranks, const AdapterSpace& space) {
  Sha256 modules;
  for (const AdapterSite& site : whole_space(space).sites) modules.update(site.module).update("\n");
  ranks.require_same("their room for adapters", fmt::format("{} of rank {} on the modules {:.16}", space.slots,
                                                            space.max_rank, to_hex(modules.finish())));
}

}  // namespace

std::shared_ptr<const AdapterSpace> set_up_adapters(Program& program, Task task, const EngineOptions& options) {
  const ParallelOptions& parallel = options.backend.parallel;
  if (parallel.ranks) parallel.ranks->require_same("--enable-lora", options.enable_lora ? "on" : "off");
  if (!options.enable_lora) return nullptr;
  if (options.max_loras < 1 || options.max_loras > kMostSlots) {
    fail("--max-loras is {}, but must be from 1 to {}", options.max_loras, kMostSlots);
  }
  if (options.max_lora_rank < 1 || options.max_lora_rank > kGreatestRank) {
    fail("--max-lora-rank is {}, but must be from 1 to {}", options.max_lora_rank, kGreatestRank);
  }
  take_adapters(program, options.max_loras, options.max_lora_rank);
  adapt_ends(program, task);
  AdapterSpace& space = program.adapters;
  space.is_part = parallel.tensor > 1;
  if (parallel.ranks) compare_spaces(*parallel.ranks, space);
  log_info("adapters: {} at once, of rank up to {}, in {} of the working space", space.slots, space.max_rank,
           format_bytes(static_cast<size_t>(space.slots) * space.slot_bytes));
  return std::make_shared<const AdapterSpace>(space);
}

void check_adapter(const Request& request, const EngineInfo& info) {
  if (!request.adapter) return;
  const Adapter& adapter = *request.adapter;
  if (!info.adapters) fail("the adapter {} needs --enable-lora", adapter.name);
  if (adapter.type != info.adapters->type) {
    fail("the adapter {} is in {}, but {} runs in {}; give --dtype", adapter.name, name_of(adapter.type), info.device,
         name_of(info.adapters->type));
  }
}

}  // namespace quire
