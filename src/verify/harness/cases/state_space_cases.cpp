#include "verify/harness/cases/state_space_cases.h"

#include <algorithm>
#include <cmath>

#include "verify/harness/cases/draft.h"

namespace quire::harness {

// The inputs are views, as a model's are. Some heads remember several chunks, and others a few tokens.
Case state_space_case(Precision precision, const StateSpaceShape& shape) {
  Draft draft(fmt::format("state_space of {} heads of {}x{} in {} groups{}", shape.heads, shape.key_size,
                          shape.value_size, shape.groups, shape.limits_steps ? ", with limited steps" : ""),
              precision);
  draft.lengths = shape.lengths;
  draft.program.caches = {{.kv_heads = 2, .head_size = 32, .type = precision.dtype}};
  draft.program.states = {{.pieces = 3, .piece_floats = 100},
                          {shape.heads, StateSpace::piece_floats(shape.key_size, shape.value_size, draft.type)}};
  const int keys = shape.groups * shape.key_size;
  const int values = shape.heads * shape.value_size;
  const ValueId mixed = draft.value(values + 2 * keys);
  const ValueId gates = draft.value(values + shape.heads);
  StateSpace op{.state = 1,
                .heads = shape.heads,
                .groups = shape.groups,
                .step_bias = random_numbers(14, shape.heads, 1, -2),
                .skips = random_numbers(15, shape.heads, 2),
                .query = draft.view(mixed, values + keys, keys),
                .key = draft.view(mixed, values, keys),
                .value = draft.view(mixed, 0, values),
                .step = draft.view(gates, values, shape.heads),
                .gate = draft.view(gates, 0, values),
                .out = draft.value(values)};
  constexpr float kRates[] = {0.05F, 0.4F, 3, 200};
  for (int head = 0; head < shape.heads; ++head) op.rates.push_back(kRates[head % 4]);
  if (shape.limits_steps) {
    op.min_step = 0.1F;
    op.max_step = 0.3F;
  }
  return draft.with(op);
}

std::vector<Case> state_space_cases(Precision precision) {
  return {state_space_case(precision, {6, 3, 13, 21, true}), state_space_case(precision, {4, 2, 128, 64}),
          state_space_case(precision, {2, 1, 256, 80, true, {35, 2}})};
}

std::vector<double> advance_state_space(const StateSpace& op, const std::function<std::vector<double>(ValueId)>& read,
                                        std::vector<std::vector<double>>& columns) {
  const std::vector<double> queries = read(op.query);
  const std::vector<double> keys = read(op.key);
  const std::vector<double> values = read(op.value);
  const std::vector<double> steps = read(op.step);
  const std::vector<double> gates = read(op.gate);
  const size_t key_size = keys.size() / op.groups;
  columns.resize(values.size(), std::vector<double>(key_size));
  std::vector<double> out;
  for (size_t column = 0; column < values.size(); ++column) {
    const size_t head = column / (values.size() / op.heads);
    const size_t first = head / (op.heads / op.groups) * key_size;
    const double step =
        std::clamp<double>(std::log1p(std::exp(steps[head] + op.step_bias[head])), op.min_step, op.max_step);
    const double decay = std::exp(-op.rates[head] * step);
    double sum = op.skips[head] * values[column];
    for (size_t i = 0; i < key_size; ++i) {
      double& number = columns[column][i];
      number = decay * number + step * keys[first + i] * values[column];
      sum += queries[first + i] * number;
    }
    out.push_back(sum * gates[column] / (1 + std::exp(-gates[column])));
  }
  return out;
}

}  // namespace quire::harness
