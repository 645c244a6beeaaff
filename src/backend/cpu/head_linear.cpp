#include <algorithm>

#include "backend/cpu/linear_parts.h"
#include "backend/cpu/ops.h"

namespace quire::cpu {
namespace {

// A Linear for each head, between runs of the op's own values.
Program parts_of(const HeadLinear& op, const Program& whole) {
  Program parts{.dtype = whole.dtype, .max_tokens = whole.max_tokens, .max_outputs = whole.max_outputs};
  const auto run_of = [&](ValueId id, int64_t width) {
    ValueInfo run = whole.value(id);
    run.offset += sizeof(float) * parts.ops.size() * (run.width / op.weights.size());
    run.width = static_cast<int>(width);
    run.parent = kNoValue;
    return parts.add_value(run);
  };
  for (const TensorPtr& weight : op.weights) {
    parts.ops.emplace_back(
        Linear{.weights = {weight}, .in = run_of(op.in, weight->columns()), .out = run_of(op.out, weight->rows())});
  }
  return parts;
}

class HeadLinearKernel final : public Kernel {
 public:
  HeadLinearKernel(const HeadLinear& op, Setup& setup) : heads_(parts_of(op, setup.program), setup) {
    setup.scratch_bytes = std::max(setup.scratch_bytes, heads_.scratch_bytes());
  }

  void load(ThreadPool& pool) override { heads_.load(pool); }

  void run(const Step& step) const override {
    for (size_t head = 0; head < heads_.size(); ++head) heads_.run(head, step);
  }

 private:
  LinearParts heads_;
};

}  // namespace

std::unique_ptr<Kernel> make_head_linear(const Op& op, Setup& setup) {
  return std::make_unique<HeadLinearKernel>(std::get<HeadLinear>(op), setup);
}

}  // namespace quire::cpu
