#pragma once

#include "backend/cpu/kernel.h"

namespace quire::cpu {

// The kernels of the Linear ops that a larger op is made of.
class LinearParts {
 public:
  // `parts` holds only Linear ops, over values that are laid out. Their weights are counted in `setup`.
  LinearParts(const Program& parts, Setup& setup);

  size_t scratch_bytes() const { return scratch_bytes_; }
  void load(ThreadPool& pool);
  void run(size_t part, const Step& step) const { kernels_[part]->run(step); }
  size_t size() const { return kernels_.size(); }

 private:
  std::vector<std::unique_ptr<Kernel>> kernels_;
  size_t scratch_bytes_ = 0;
};

}  // namespace quire::cpu
