#include "runtime/kernels/table.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "program/entry_points.h"

namespace quire {
namespace {

size_t match(const KernelRow& row, std::span<const Op> ops, const Program& program, const KernelTarget& target) {
  return row.op == name_of(ops.front()) ? row.match(ops, program, target) : 0;
}

}  // namespace

std::string kernel_key(const Op& op, const Program& program) {
  const auto with_cache = [&](int index) {
    const CacheInfo& cache = program.cache(index);
    return fmt::format("{} {}{} {}", name_of(op), cache.latent_size > 0 ? "latent " : "", cache.head_size,
                       name_of(cache.type));
  };
  if (const auto* embed = std::get_if<Embed>(&op)) return fmt::format("embed {}", embed->table->encoding().name);
  if (const auto* linear = std::get_if<Linear>(&op)) {
    return fmt::format("linear {}", linear->weights.front()->encoding().name);
  }
  if (const auto* experts = std::get_if<Experts>(&op)) {
    const Experts::Expert& first = experts->experts.front();
    return fmt::format("experts {} and {}", first.up->encoding().name, first.down->encoding().name);
  }
  if (const auto* prepare = std::get_if<PrepareAttention>(&op)) return with_cache(prepare->cache);
  if (const auto* attention = std::get_if<Attention>(&op)) return with_cache(attention->cache);
  if (const auto* choice = std::get_if<ChooseKeys>(&op)) return with_cache(choice->cache);
  if (const auto* sparse = std::get_if<SparseAttention>(&op)) return with_cache(sparse->either_cache());
  return std::string(name_of(op));
}

ChosenKernel choose_kernel(std::span<const Op> ops, const Program& program, const KernelTarget& target) {
  ChosenKernel best;
  for (const KernelRow& row : target.kernels()) {
    if (best.row != nullptr && row.priority <= best.row->priority) continue;
    if (const size_t count = match(row, ops, program, target); count > 0) best = {&row, ops.first(count)};
  }
  if (best.row == nullptr) {
    fail(ErrorKind::unsupported, "{} has no kernel for {} with --dtype {}", target.name(),
         kernel_key(ops.front(), program), name_of(program.dtype));
  }
  return best;
}

std::vector<ChosenKernel> choose_kernels(const Program& program, const KernelTarget& target) {
  std::set<size_t> borders = {program.ops.size()};
  for (const EntryPoint& entry : program.entries) borders.insert({entry.first_op, entry.end_op});
  std::vector<ChosenKernel> kernels;
  for (size_t first = 0; first < program.ops.size(); first += kernels.back().ops.size()) {
    const size_t end = *borders.upper_bound(first);
    kernels.push_back(choose_kernel(std::span(program.ops).subspan(first, end - first), program, target));
  }
  return kernels;
}

std::vector<KernelOffer> offers_of(const Program& program, const KernelTarget& target) {
  std::vector<KernelOffer> offers;
  for (const KernelRow& row : target.kernels()) {
    KernelOffer& offer = offers.emplace_back(KernelOffer{row.name, row.note});
    for (std::span<const Op> ops = program.ops; !ops.empty() && !offer.accepts; ops = ops.subspan(1)) {
      offer.accepts = match(row, ops, program, target) > 0;
    }
  }
  return offers;
}

}  // namespace quire
