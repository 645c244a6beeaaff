#include "backend/cpu/linear_parts.h"

namespace quire::cpu {

LinearParts::LinearParts(const Program& parts, Setup& setup) {
  Setup own{parts, setup.options, setup.tier, setup.threads};
  for (const Op& op : parts.ops) {
    const Entry& entry = select_kernel(gemm_kernels(), op, parts, setup.tier, "the CPU");
    kernels_.push_back(entry.launcher(op, own));
    if (kernels_.size() == 1) {
      setup.note = fmt::format("{}: {}{}{}", entry.name, entry.note, own.note.empty() ? "" : "; ", own.note);
    }
  }
  setup.weight_bytes += own.weight_bytes;
  scratch_bytes_ = own.scratch_bytes;
}

void LinearParts::load(ThreadPool& pool) {
  for (const auto& kernel : kernels_) kernel->load(pool);
}

}  // namespace quire::cpu
