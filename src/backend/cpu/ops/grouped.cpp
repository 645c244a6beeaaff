#include "backend/cpu/gemm/product.h"
#include "backend/cpu/ops/rows.h"

// The ops that are made of several products.
namespace quire::cpu {
namespace {

// Experts run one after another, each on all its tokens at once, so a token's sum takes them in ascending order.
class ExpertsKernel {
 public:
  ExpertsKernel(const Experts& op, KernelBuilder& builder, const TierKernels& inner)
      : inner_(inner.rows),
        activation_(op.activation),
        limit_(op.limit),
        product_activates_(op.has_gates() && !op.limit.is_set()),
        weigh_input_(op.weigh_input),
        first_expert_(op.first_expert),
        in_(builder.matrix(op.in)),
        routes_(builder.matrix(op.routes)),
        out_(builder.matrix(op.out)) {
    const int most_rows = builder.program.max_rows(op.in);
    size_t used = 0;
    for (const Experts::Expert& expert : op.experts) {
      const Linear gate_up{expert.gate_and_up(), expert.gate_up_bias,
                           product_activates_ ? op.activation : Activation::none, product_activates_};
      gate_ups_.push_back(gemm::choose_product(gate_up, most_rows, gate_ups_.empty(), builder));
      downs_.push_back(
          gemm::choose_product({.weights = {expert.down}, .bias = expert.down_bias}, most_rows, false, builder));
      used = std::max({used, gate_ups_.back().scratch_bytes(), downs_.back().scratch_bytes()});
    }

    // An expert's rows lie after the products' own scratch space.
    used = round_up(used, size_t{4096});
    const auto take_rows = [&](int width) {
      const int stride = round_up(width, kTile);
      const size_t offset = std::exchange(used, used + sizeof(float) * stride * most_rows);
      return Matrix{builder.scratch(used) + offset, width, stride};
    };
    const auto inner_width = static_cast<int>(op.experts.front().up->rows());
    gathered_ = take_rows(in_.width);
    projected_ = take_rows(op.has_gates() ? 2 * inner_width : inner_width);
    gated_ = take_rows(inner_width);
    results_ = take_rows(out_.width);
  }

  void operator()(const ForwardPass& pass) const {
    const int slots = routes_.width / 2;
    std::vector<std::vector<Visit>> visits(downs_.size());
    for (int token = 0; token < pass.rows(routes_); ++token) {
      std::fill_n(out_.row(token), out_.width, 0.0F);
      const float* route = routes_.row(token);
      for (int slot = 0; slot < slots; ++slot) {
        const int expert = static_cast<int>(route[slot]) - first_expert_;
        if (expert >= 0 && expert < std::ssize(visits)) visits[expert].push_back({token, route[slots + slot]});
      }
    }
    for (size_t expert = 0; expert < visits.size(); ++expert) {
      if (!visits[expert].empty()) run_expert(expert, visits[expert], pass.pool);
    }
  }

 private:
  struct Visit {
    int token;
    float weight;
  };

  void run_expert(size_t expert, const std::vector<Visit>& visits, ThreadPool& pool) const {
    const auto rows = static_cast<int>(visits.size());
    for (int row = 0; row < rows; ++row) {
      const auto [token, weight] = visits[row];
      inner_.scale(in_.row(token), weigh_input_ ? weight : 1, 0, in_.width, gathered_.row(row));
    }
    gate_ups_[expert].run(gathered_, product_activates_ ? gated_ : projected_, rows, pool);
    for (int row = 0; !product_activates_ && row < rows; ++row) activate(projected_.row(row), gated_.row(row));
    downs_[expert].run(gated_, results_, rows, pool);
    for (int row = 0; row < rows; ++row) {
      const auto [token, weight] = visits[row];
      inner_.add_scaled(results_.row(row), weigh_input_ ? 1 : weight, out_.width, out_.row(token));
    }
  }

  void activate(const float* projected, float* out) const {
    if (!limit_.is_set()) return inner_.gate(activation_, projected, nullptr, gated_.width, out);
    inner_.limited_gate(limit_, projected, projected + gated_.width, gated_.width, out);
  }

  const RowKernels& inner_;
  Activation activation_;
  GateLimit limit_;
  bool product_activates_;
  bool weigh_input_;
  int first_expert_;
  Matrix in_;
  Matrix routes_;
  Matrix out_;
  std::vector<gemm::Product> gate_ups_;
  std::vector<gemm::Product> downs_;
  Matrix gathered_;
  Matrix projected_;  // Only where the product cannot apply the activation by itself.
  Matrix gated_;
  Matrix results_;
};

auto build_head_linear(const HeadLinear& op, KernelBuilder& builder) {
  std::vector<gemm::Product> heads;
  for (const TensorPtr& weight : op.weights) {
    heads.push_back(
        gemm::choose_product({.weights = {weight}}, builder.program.max_rows(op.in), heads.empty(), builder));
  }
  return [heads = std::move(heads), in = builder.matrix(op.in), out = builder.matrix(op.out)](const ForwardPass& pass) {
    for (size_t head = 0; head < heads.size(); ++head) {
      const auto run_of = [&](Matrix whole) {
        whole.data = whole.row(0) + head * (whole.width / heads.size());
        return whole;
      };
      heads[head].run(run_of(in), run_of(out), pass.rows(in), pass.pool);
    }
  };
}

}  // namespace

void add_grouped_kernels(KernelTable& table) {
  add_tiered<Experts>(table, "one expert at a time", kConstruct<ExpertsKernel>);
  add_portable<HeadLinear>(table, "one head at a time", build_head_linear);
}

}  // namespace quire::cpu
