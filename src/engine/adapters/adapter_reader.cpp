#include "engine/adapters/adapter_reader.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/peft.h"
#include "checkpoint/tensors/names.h"
#include "engine/adapters/base_weights.h"
#include "models/family.h"
#include "program/adapters.h"
#include "runtime/host_resources.h"

namespace quire {
namespace {

// transformers renames these as it loads some checkpoints, and an adapter has the names of the loaded model.
constexpr std::pair<std::string_view, std::string_view> kRenamings[] = {{".block_sparse_moe.", ".mlp."},
                                                                        {".shared_expert.", ".shared_experts."},
                                                                        {".forget_gate.", "."},
                                                                        {".shared_mlp.", ".shared_experts."},
                                                                        {".share_expert.", ".mlp.shared_experts."}};

// One name for all of a module's spellings. A model may have been saved, or an adapter trained, with or without the
// outer module that holds the head.
std::string inner_name(std::string module) {
  for (const auto& [from, to] : kRenamings) {
    if (const size_t at = module.find(from); at != std::string::npos) module.replace(at, from.size(), to);
  }
  for (const std::string_view outer : {"model.", "transformer.", "bert.", "roberta.", "mpnet."}) {
    if (module.starts_with(outer)) return module.substr(outer.size());
  }
  return module;
}

[[noreturn]] void refuse_module(const std::string& origin, const std::string& module) {
  std::string_view kind;
  if (module.find(".experts") != std::string::npos) kind = "experts";
  if (is_router(module)) kind = "routers";
  if (module.ends_with("kv_b_proj")) kind = "latent attention's kv_b_proj";
  if (module.ends_with("o_a_proj")) kind = "the grouped projection o_a_proj";
  if (!is_in_layer(module)) kind = "modules outside the layers other than the tokens' embedding and a generator's head";
  if (!kind.empty())
    fail(ErrorKind::unsupported, "{} adapts {:.200}, but Quire lacks LoRA on {}", origin, module, kind);
  fail("{} adapts {:.200}, which is not a projection of this model; is it for another?", origin, module);
}

void check_fit(const std::string& origin, const PeftModule& module, const AdapterSite& site, int max_rank) {
  if (module.is_table != site.is_table) {
    fail("{} adapts {} as {}, which it is not in this model", origin, module.name,
         module.is_table ? "an embedding" : "a projection");
  }
  if (module.b.shape[0] != site.module_rows || module.a.shape[1] != site.columns) {
    fail("{} adapts {} as a matrix of {}x{}, but this model's is {}x{}", origin, module.name, module.b.shape[0],
         module.a.shape[1], site.module_rows, site.columns);
  }
  if (module.a.shape[0] > max_rank) {
    fail("{} gives {} the rank {}, but --max-lora-rank is {}", origin, module.name, module.a.shape[0], max_rank);
  }
}

// A rank holds the bias of its own rows alone.
bool is_bias_of(const StoredTensor& copy, const AdapterSite& site) {
  if (copy.shape != Shape{site.module_rows} || !copy.float_type() || site.bias.empty()) return false;
  const std::vector<float> copied = copy.floats();
  for (size_t i = 0; i < site.bias.size(); ++i) {
    const float number = copied[site.rows.empty() ? i : static_cast<size_t>(site.rows[i])];
    if (!(std::abs(number - site.bias[i]) <= 0x1p-8F * std::abs(number) + 1e-7F)) return false;
  }
  return true;
}

// All requests share the base model's weights, so an adapter's own must be those.
void check_copy(const std::string& origin, const PeftCopy& copy, const AdapterSpace& space) {
  const auto ends = std::span(space.sites).last(static_cast<size_t>(space.end_sites));
  const auto site =
      std::ranges::find(ends, inner_name(copy.module), [](const AdapterSite& each) { return inner_name(each.module); });
  if (site == ends.end()) {
    fail(ErrorKind::unsupported, "{} holds {:.200}, but Quire lacks whole modules and biases in an adapter", origin,
         copy.stored.name);
  }
  if (copy.is_bias ? is_bias_of(copy.stored, *site) : is_copy_of(copy.stored, *site->matrix)) return;
  fail(ErrorKind::unsupported,
       "{} holds {:.200}, which differs from this model's: it was trained or resized, or is another model's. Merge the "
       "adapter into its base with PEFT's merge_and_unload(), and serve the result",
       origin, copy.stored.name);
}

LowRank matrices_of(const PeftModule& module) {
  return {static_cast<int>(module.a.shape[0]), module.scale, module.a.floats(), module.b.floats()};
}

// DoRA reads every weight that it adapts, so modules go side by side.
std::map<const PeftModule*, std::vector<float>> gains_of(const std::map<int, const PeftModule*>& adapted,
                                                         const AdapterSpace& space) {
  std::map<const PeftModule*, std::vector<float>> gains;
  std::vector<std::pair<const PeftModule*, const AdapterSite*>> work;
  for (const auto& [site, module] : adapted) {
    if (gains.try_emplace(module).second && module->magnitudes.file) {
      work.emplace_back(module, &space.sites[static_cast<size_t>(site)]);
    }
  }
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::min(work.size(), static_cast<size_t>(usable_threads())));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t index = next++; index < work.size(); index = next++) {
        const auto [module, site] = work[index];
        gains.at(module) = dora_gains(*site, matrices_of(*module), module->magnitudes.floats());
      }
    });
  }
  for (std::future<void>& worker : workers) worker.get();
  return gains;
}

}  // namespace

Adapter read_adapter(const std::filesystem::path& folder, const AdapterSpace& own_space) {
  const std::string origin = "the adapter in " + folder.string();
  const AdapterSpace space = whole_space(own_space);
  PeftAdapter stored = read_peft_adapter(folder);
  std::vector<PeftModule>& modules = stored.modules;
  const size_t unused = std::erase_if(modules, [](const PeftModule& module) { return is_of_other_tower(module.name); });
  if (modules.empty()) fail(ErrorKind::unsupported, "{} adapts only towers for images or audio", origin);
  if (unused > 0) log_info("{} adapts {} modules for images or audio, so it will take text alone", origin, unused);

  std::map<std::string, std::vector<int>> sites;
  for (int index = 0; const AdapterSite& site : space.sites) sites[inner_name(site.module)].push_back(index++);
  // The image follows the sites' order, so that the digest does not depend on how the file spells its names.
  std::map<int, const PeftModule*> adapted;
  for (const PeftModule& module : modules) {
    const auto found = sites.find(inner_name(module.name));
    if (found == sites.end()) refuse_module(origin, module.name);
    for (const int site : found->second) {
      check_fit(origin, module, space.sites[static_cast<size_t>(site)], space.max_rank);
      if (!adapted.emplace(site, &module).second) fail("{} adapts {} twice, under two names", origin, module.name);
    }
  }

  for (const PeftCopy& copy : stored.copies) check_copy(origin, copy, own_space);

  const auto gains = gains_of(adapted, space);
  AdapterImage image(space);
  for (const auto& [site, module] : adapted) {
    LowRank matrices = matrices_of(*module);
    matrices.gains = gains.at(module);
    if (!image.add(site, matrices)) {
      fail("{} has numbers for {} that are not finite in {}", origin, module->name, name_of(space.type));
    }
  }
  Adapter adapter;
  adapter.type = space.type;
  adapter.adapts_towers = unused > 0;
  const auto [table, numbers] = image.identity();
  adapter.digest = Sha256().update(table).update(numbers).finish();
  adapter.image = image.finish();
  return adapter;
}

}  // namespace quire
