#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/ops/rows.h"
#include "runtime/portable_math.h"

namespace quire::cpu {
namespace {

// The quotient makes up for the rounding of 1 + e^x, so that a small result keeps its precision.
float softplus_of(float x) {
  if (x > 20) return x;
  const float power = portable_exp(x);
  const float sum = 1 + power;
  return sum == 1 ? power : portable_log(sum) * (power / (sum - 1));
}

std::vector<float> scores_of(Scoring scoring, std::span<const float> logits) {
  const float best = std::ranges::max(logits);
  std::vector<float> scores;
  for (const float logit : logits) {
    if (scoring == Scoring::sqrt_softplus) {
      scores.push_back(std::sqrt(softplus_of(logit)));
    } else {
      scores.push_back(scoring == Scoring::softmax ? portable_exp(logit - best) : 1 / (1 + portable_exp(-logit)));
    }
  }
  if (scoring == Scoring::softmax) {
    const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
    for (float& score : scores) score /= total;
  }
  return scores;
}

// The indices of the `count` greatest, best first, and of equals the lowest.
std::vector<size_t> best_of(std::span<const float> ranks, size_t count) {
  std::vector<size_t> order(ranks.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(count),
                            [&](size_t a, size_t b) { return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b; });
  order.resize(count);
  return order;
}

void keep_best_groups(const Route& op, std::span<float> ranks) {
  const size_t size = ranks.size() / op.groups;
  std::vector<float> group_ranks(op.groups);
  for (size_t group = 0; group < group_ranks.size(); ++group) {
    const std::span<const float> members = ranks.subspan(group * size, size);
    for (const size_t leader : best_of(members, op.group_leaders)) group_ranks[group] += members[leader];
  }
  const std::vector<size_t> order = best_of(group_ranks, op.groups);
  for (const size_t group : std::span(order).subspan(op.kept_groups)) {
    std::ranges::fill(ranks.subspan(group * size, size), -INFINITY);
  }
}

std::vector<size_t> choose_by_rank(const Route& op, const float* bias, std::vector<float> ranks, size_t count) {
  if (bias != nullptr) std::transform(ranks.begin(), ranks.end(), bias, ranks.begin(), std::plus{});
  if (op.groups > 1) keep_best_groups(op, ranks);
  return best_of(ranks, count);
}

// `bias` and `expert_scales` stand for the op's, and `listed` for the token's row of `by_token`. They may be null.
void route(const Route& op, const float* bias, const float* expert_scales, const float* listed,
           std::span<const float> logits, std::span<float> indices, std::span<float> weights) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    std::iota(indices.begin(), indices.end(), 0.0F);
    std::ranges::fill(weights, NAN);
    return;
  }
  std::vector<float> scores = scores_of(op.scoring, logits);
  std::vector<size_t> chosen;
  if (listed == nullptr) chosen = choose_by_rank(op, bias, scores, indices.size());
  for (size_t slot = chosen.size(); slot < indices.size(); ++slot) {
    scores[chosen.emplace_back(static_cast<size_t>(listed[slot]))] *= listed[indices.size() + slot];
  }
  float total = 0;
  for (const size_t expert : chosen) total += scores[expert];
  for (size_t slot = 0; slot < chosen.size(); ++slot) {
    const size_t expert = chosen[slot];
    indices[slot] = static_cast<float>(expert);
    weights[slot] = scores[expert] / (op.normalise ? total + 1e-20F : 1) * op.scale *
                    (expert_scales == nullptr ? 1 : expert_scales[expert]);
  }
}

auto build_route(const Route& op, KernelBuilder& builder) {
  const Matrix logits = builder.matrix(op.logits);
  const Matrix out = builder.matrix(op.out);
  const float* bias = builder.constant(op.bias);
  const float* expert_scales = builder.constant(op.expert_scales);
  const float* by_token = builder.constant(op.by_token);
  return row_by_row(out, [=](const ForwardPass& pass, int row) {
    const float* listed = by_token == nullptr ? nullptr : by_token + ptrdiff_t{pass.batch.id(row)} * out.width;
    const std::span routes(out.row(row), out.width);
    route(op, bias, expert_scales, listed, std::span(logits.row(row), logits.width), routes.first(out.width / 2),
          routes.last(out.width / 2));
  });
}

}  // namespace

void add_route_kernels(KernelTable& table) { add_portable<Route>(table, "fp32", build_route); }

}  // namespace quire::cpu
