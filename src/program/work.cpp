#include "program/work.h"

namespace quire {
namespace {

double numbers_in(const TensorPtr& matrix) { return static_cast<double>(matrix->rows() * matrix->columns()); }

}  // namespace

Work work_of(const Program& program, const EntryPoint& entry) {
  Work work;
  const auto of_rows = [&](ValueId out) -> double& {
    return program.value(out).rows == Rows::tokens ? work.per_token : work.per_output;
  };
  for (size_t index = entry.first_op; index < entry.end_op; ++index) {
    const Op& op = program.ops[index];
    if (const auto* linear = std::get_if<Linear>(&op)) {
      for (const TensorPtr& weight : linear->weights) of_rows(linear->out) += numbers_in(weight);
    } else if (const auto* experts = std::get_if<Experts>(&op)) {
      const int chosen = program.value(experts->routes).width / 2;
      of_rows(experts->out) += (experts->has_gates() ? 3 : 2) * numbers_in(experts->experts.front().down) * chosen;
    } else if (const auto* attention = std::get_if<Attention>(&op)) {
      work.per_pair += program.value(attention->query).width + program.value(attention->out).width;
    } else if (const auto* choice = std::get_if<ChooseKeys>(&op)) {
      work.per_pair += static_cast<double>(program.value(choice->query).width) / program.cache(choice->cache).stride;
    }
  }
  return work;
}

}  // namespace quire
