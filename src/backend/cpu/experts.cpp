#include <algorithm>

#include "backend/cpu/linear_parts.h"
#include "backend/cpu/ops.h"
#include "base/checked.h"

namespace quire::cpu {
namespace {

// The values that every expert's two projections go through, in turn.
enum Stage : ValueId { kGathered, kProjected, kGated, kResult };

// Op 2e is expert e's gate and up, and op 2e + 1 its down. A limited gate is applied between them.
Program parts_of(const Experts& op, const Program& whole) {
  const auto hidden = static_cast<int>(op.experts.front().gate->columns());
  const auto inner = static_cast<int>(op.experts.front().gate->rows());
  const bool is_limited = op.limit > 0;
  Program parts{.dtype = whole.dtype};
  for (const int width : {hidden, 2 * inner, inner, hidden}) parts.add_value({.width = width});
  for (const Experts::Expert& expert : op.experts) {
    parts.ops.emplace_back(Linear{.weights = {expert.gate, expert.up},
                                  .bias = expert.gate_up_bias,
                                  .activation = is_limited ? Activation::none : op.activation,
                                  .gated = !is_limited,
                                  .in = kGathered,
                                  .out = is_limited ? kProjected : kGated});
    parts.ops.emplace_back(Linear{.weights = {expert.down}, .bias = expert.down_bias, .in = kGated, .out = kResult});
  }
  parts.max_tokens = whole.value(op.in).rows == Rows::tokens ? whole.max_tokens : whole.max_outputs;
  for (ValueInfo& value : parts.values) {
    value.offset = parts.arena_bytes;
    value.stride = round_up(value.width, kTile);
    parts.arena_bytes += sizeof(float) * value.stride * parts.max_tokens;
  }
  return parts;
}

// Experts run one after another, each on all its tokens at once, so a token's sum takes them in ascending order.
class ExpertsKernel final : public Kernel {
 public:
  ExpertsKernel(const Experts& op, const Program& parts, Setup& setup, const RowKernels& inner)
      : inner_(inner),
        projections_(parts, setup),
        stages_(parts.values),
        arena_offset_(round_up(projections_.scratch_bytes(), size_t{4096})),
        limit_(op.limit),
        weigh_input_(op.weigh_input),
        first_expert_(op.first_expert),
        in_(setup.program.value(op.in)),
        routes_(setup.program.value(op.routes)),
        out_(setup.program.value(op.out)) {
    setup.scratch_bytes = std::max(setup.scratch_bytes, arena_offset_ + parts.arena_bytes);
  }

  void load(ThreadPool& pool) override { projections_.load(pool); }

  void run(const Step& step) const override {
    const Matrix routes = step.matrix(routes_);
    const int slots = routes.width / 2;
    std::vector<std::vector<Visit>> visits(projections_.size() / 2);
    for (int token = 0; token < routes.rows; ++token) {
      std::fill_n(step.matrix(out_).row(token), out_.width, 0.0F);
      const float* route = routes.row(token);
      for (int slot = 0; slot < slots; ++slot) {
        const int expert = static_cast<int>(route[slot]) - first_expert_;
        if (expert >= 0 && expert < std::ssize(visits)) visits[expert].push_back({token, route[slots + slot]});
      }
    }
    for (size_t expert = 0; expert < visits.size(); ++expert) {
      if (!visits[expert].empty()) run_expert(step, expert, visits[expert]);
    }
  }

 private:
  struct Visit {
    int token;
    float weight;
  };

  void run_expert(const Step& whole, size_t expert, const std::vector<Visit>& visits) const {
    const Batch batch{.tokens = std::vector<TokenId>(visits.size())};
    const Step step{batch, {}, whole.scratch + arena_offset_, {}, whole.scratch, whole.pool};
    const auto rows = static_cast<int>(visits.size());
    const auto row_of = [&](Stage stage, int row) { return step.matrix(stages_[stage]).row(row); };

    for (int row = 0; row < rows; ++row) {
      const auto [token, weight] = visits[row];
      inner_.scale(whole.matrix(in_).row(token), weigh_input_ ? weight : 1, 0, in_.width, row_of(kGathered, row));
    }
    projections_.run(2 * expert, step);
    for (int row = 0; limit_ > 0 && row < rows; ++row) {
      const int inner = stages_[kGated].width;
      inner_.limited_gate(limit_, row_of(kProjected, row), row_of(kProjected, row) + inner, inner, row_of(kGated, row));
    }
    projections_.run(2 * expert + 1, step);
    for (int row = 0; row < rows; ++row) {
      const auto [token, weight] = visits[row];
      inner_.add_scaled(row_of(kResult, row), weigh_input_ ? 1 : weight, out_.width, whole.matrix(out_).row(token));
    }
  }

  const RowKernels& inner_;
  LinearParts projections_;
  std::vector<ValueInfo> stages_;
  size_t arena_offset_;  // Of the stages, in the scratch space.
  float limit_;
  bool weigh_input_;
  int first_expert_;
  ValueInfo in_;
  ValueInfo routes_;
  ValueInfo out_;
};

}  // namespace

std::unique_ptr<Kernel> make_experts(const Op& op, Setup& setup, const RowKernels& inner) {
  const auto& experts = std::get<Experts>(op);
  return std::make_unique<ExpertsKernel>(experts, parts_of(experts, setup.program), setup, inner);
}

}  // namespace quire::cpu
