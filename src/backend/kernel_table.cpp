#include "backend/kernel_table.h"

namespace quire {

std::string kernel_key(const Op& op, const Program& program) {
  const auto with_cache = [&](int index) {
    const CacheInfo& cache = program.caches[static_cast<size_t>(index)];
    return fmt::format("{} {}{} {}", name_of(op), cache.latent_size > 0 ? "latent " : "", cache.head_size,
                       name_of(cache.type));
  };
  if (const auto* embed = std::get_if<Embed>(&op)) return fmt::format("embed {}", embed->table->encoding().name);
  if (const auto* linear = std::get_if<Linear>(&op)) {
    return fmt::format("linear {}", linear->weights.front()->encoding().name);
  }
  if (const auto* experts = std::get_if<Experts>(&op)) {
    const Experts::Expert& first = experts->experts.front();
    return fmt::format("experts {} and {}", first.gate->encoding().name, first.down->encoding().name);
  }
  if (const auto* prepare = std::get_if<PrepareAttention>(&op)) return with_cache(prepare->cache);
  if (const auto* attention = std::get_if<Attention>(&op)) return with_cache(attention->cache);
  return std::string(name_of(op));
}

}  // namespace quire
