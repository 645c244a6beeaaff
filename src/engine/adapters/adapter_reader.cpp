#include "engine/adapters/adapter_reader.h"

#include <map>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/peft.h"
#include "checkpoint/tensors/names.h"
#include "models/family.h"
#include "program/adapters.h"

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
  if (!is_in_layer(module)) kind = "modules outside the layers, such as the head";
  if (!kind.empty())
    fail(ErrorKind::unsupported, "{} adapts {:.200}, but Quire lacks LoRA on {}", origin, module, kind);
  fail("{} adapts {:.200}, which is not a projection of this model; is it for another?", origin, module);
}

void check_fit(const std::string& origin, const PeftModule& module, const AdapterSite& site, int max_rank) {
  if (module.b.shape[0] != site.module_rows || module.a.shape[1] != site.columns) {
    fail("{} adapts {} as a matrix of {}x{}, but this model's is {}x{}", origin, module.name, module.b.shape[0],
         module.a.shape[1], site.module_rows, site.columns);
  }
  if (module.a.shape[0] > max_rank) {
    fail("{} gives {} the rank {}, but --max-lora-rank is {}", origin, module.name, module.a.shape[0], max_rank);
  }
}

}  // namespace

Adapter read_adapter(const std::filesystem::path& folder, const AdapterSpace& space) {
  const std::string origin = "the adapter in " + folder.string();
  std::vector<PeftModule> modules = read_peft_adapter(folder);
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

  AdapterImage image(space);
  for (const auto& [site, module] : adapted) {
    LowRank matrices{.rank = static_cast<int>(module->a.shape[0]), .scale = module->scale};
    matrices.a = module->a.floats();
    matrices.b = module->b.floats();
    if (!image.add(site, matrices)) {
      fail("{} has numbers for {} that are not finite in {}", origin, module->name, name_of(space.type));
    }
  }
  Adapter adapter;
  adapter.type = space.type;
  adapter.adapts_towers = unused > 0;
  adapter.image = image.finish();
  adapter.digest = Sha256().update(adapter.image).finish();
  return adapter;
}

}  // namespace quire
