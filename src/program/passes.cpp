#include "program/passes.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/checked.h"
#include "checkpoint/tensors/padded.h"

namespace quire {
namespace {

ValueInfo& value_of(Program& program, ValueId id) { return program.values[static_cast<size_t>(id)]; }

// A new value of the same width and type that owns its space.
ValueId add_like(Program& program, ValueId id, Rows rows) {
  const ValueInfo& model = program.value(id);
  return program.add_value({.width = model.width, .type = model.type, .rows = rows});
}

bool can_merge(const Program& program, const Linear& first, const Linear& second) {
  const Tensor& a = *first.weights.front();
  const Tensor& b = *second.weights.front();
  return first.in == second.in && first.activation == Activation::none && second.activation == Activation::none &&
         program.value(first.out).type == program.value(second.out).type && a.encoding() == b.encoding() &&
         std::ranges::equal(a.column_order(), b.column_order());
}

// Makes `into` compute `next` as well. Both old outputs become views of a wider one.
void merge(Program& program, Linear& into, const Linear& next) {
  const int left = program.value(into.out).width;
  const int right = program.value(next.out).width;
  const ValueId merged = add_like(program, into.out, program.value(into.out).rows);
  value_of(program, merged).width = left + right;
  value_of(program, into.out).parent = merged;
  value_of(program, next.out).parent = merged;
  value_of(program, next.out).first_column = left;
  into.out = merged;

  into.weights.insert(into.weights.end(), next.weights.begin(), next.weights.end());
  if (!into.bias.empty() || !next.bias.empty()) {
    if (!into.bias.name.empty() && !next.bias.name.empty()) into.bias.name += '+';
    into.bias.name += next.bias.name;
    into.bias.resize(static_cast<size_t>(left));
    into.bias.insert(into.bias.end(), next.bias.begin(), next.bias.end());
    into.bias.resize(static_cast<size_t>(left) + static_cast<size_t>(right));
  }
}

std::vector<int> count_readers(Program& program) {
  std::vector<int> readers(program.values.size());
  for (Op& op : program.ops) {
    for (const ValueId* input : operands_of(op).inputs) {
      for (ValueId id = *input; id != kNoValue; id = program.value(id).parent) ++readers[static_cast<size_t>(id)];
    }
  }
  return readers;
}

bool fuse_gate(const Program& program, const std::vector<int>& readers, Op& previous, const Op& next) {
  auto* linear = std::get_if<Linear>(&previous);
  const auto* gate = std::get_if<Gate>(&next);
  if (linear == nullptr || gate == nullptr || linear->weights.size() != 2) return false;
  if (gate->up == kNoValue || gate->limit.is_set() || !fits_in_linear(gate->activation)) return false;
  const ValueInfo& left = program.value(gate->gate);
  const ValueInfo& right = program.value(gate->up);
  const bool are_halves = left.parent == linear->out && right.parent == linear->out && left.first_column == 0 &&
                          right.first_column == left.width && left.width == linear->weights[0]->rows() &&
                          left.width == linear->weights[1]->rows();
  if (!are_halves || readers[static_cast<size_t>(linear->out)] != 2) return false;
  linear->gated = true;
  linear->activation = gate->activation;
  linear->out = gate->out;
  return true;
}

bool fuse_add(Op& previous, Op& next) {
  const auto* add = std::get_if<Add>(&previous);
  auto* norm = std::get_if<Norm>(&next);
  if (add == nullptr || norm == nullptr || norm->in != add->out || norm->addend != kNoValue) return false;
  norm->in = add->left;
  norm->addend = add->right;
  norm->sum = add->out;
  previous = std::move(next);
  return true;
}

bool is_dense(const Linear& linear) { return linear.weights.front()->encoding().kind == EncodingKind::dense; }

// Each activation that fits in a Linear keeps zero at zero.
void pad_between(Program& program, Linear& first, Linear& second, int width) {
  const auto old_width = static_cast<ptrdiff_t>(std::exchange(value_of(program, first.out).width, width));
  for (TensorPtr& weight : first.weights) weight = padded(weight, width, weight->columns());
  for (auto part = std::ssize(first.weights); part > 0 && !first.bias.empty(); --part) {
    first.bias.insert(first.bias.begin() + part * old_width, static_cast<size_t>(width - old_width), 0.0F);
  }
  for (TensorPtr& weight : second.weights) weight = padded(weight, weight->rows(), width);
}

}  // namespace

bool is_bidirectional(const Program& program) {
  const size_t model_ops = program.entries.empty() ? program.ops.size() : program.entries.front().end_op;
  return std::ranges::any_of(std::span(program.ops).first(model_ops), [](const Op& op) {
    const auto* attention = std::get_if<Attention>(&op);
    return attention != nullptr && attention->bidirectional;
  });
}

void select_outputs_early(Program& program) {
  auto tail = program.ops.end();
  while (tail != program.ops.begin() && !uses_of(*(tail - 1)).needs_every_token()) --tail;

  std::vector<Op> selections;
  std::map<ValueId, ValueId> selected;
  for (auto op = tail; op != program.ops.end(); ++op) {
    const Operands operands = operands_of(*op);
    for (ValueId* input : operands.inputs) {
      value_of(program, *input).rows = program.value(root_of(program, *input)).rows;
      if (program.value(*input).rows == Rows::outputs) continue;
      const auto [entry, is_new] = selected.try_emplace(*input);
      if (is_new) {
        entry->second = add_like(program, *input, Rows::outputs);
        selections.emplace_back(SelectOutputs{.in = *input, .out = entry->second});
      }
      *input = entry->second;
    }
    for (const ValueId* output : operands.outputs) value_of(program, *output).rows = Rows::outputs;
  }
  program.ops.insert(tail, selections.begin(), selections.end());
}

// Pages have one size, that of the largest group. So each retention's caches are dealt into groups no larger than all
// the caches of the retention that has least.
void group_caches(Program& program) {
  const auto size_of_cache = [](const CacheInfo& cache) {
    return int64_t{cache.slots()} * cache.kv_heads * (cache.head_size + (cache.latent_size > 0 ? 0 : cache.head_size));
  };
  std::map<std::pair<int, int>, int64_t> totals;
  for (const CacheInfo& cache : program.caches)
    totals[{cache.retention.window, cache.retention.chunk}] += size_of_cache(cache);
  if (totals.empty()) return;
  const int64_t limit = std::ranges::min(std::views::values(totals));

  program.cache_groups.clear();
  for (const auto& [window, chunk] : std::views::keys(totals)) {
    const Retention retention{window, chunk};
    int64_t used = limit;
    for (CacheInfo& cache : program.caches) {
      if (cache.retention != retention) continue;
      if (used + size_of_cache(cache) > limit) {
        program.cache_groups.push_back(retention);
        used = 0;
      }
      used += size_of_cache(cache);
      cache.group = static_cast<int>(program.cache_groups.size()) - 1;
    }
  }
}

void merge_projections(Program& program) {
  std::vector<Op> kept;
  for (Op& op : program.ops) {
    auto* previous = kept.empty() ? nullptr : std::get_if<Linear>(&kept.back());
    const auto* next = std::get_if<Linear>(&op);
    if (previous != nullptr && next != nullptr && can_merge(program, *previous, *next)) {
      merge(program, *previous, *next);
    } else {
      kept.push_back(std::move(op));
    }
  }
  program.ops = std::move(kept);
}

void pad_mlps(Program& program) {
  constexpr int kTileColumns = 64;
  const std::vector<int> readers = count_readers(program);
  for (size_t index = 1; index < program.ops.size(); ++index) {
    auto* first = std::get_if<Linear>(&program.ops[index - 1]);
    auto* second = std::get_if<Linear>(&program.ops[index]);
    if (first == nullptr || second == nullptr || second->in != first->out) continue;
    const ValueInfo inner = program.value(first->out);
    const bool is_private = inner.parent == kNoValue && readers[static_cast<size_t>(first->out)] == 1;
    const bool is_one_product = first->gated || first->weights.size() == 1;
    if (is_private && is_one_product && is_dense(*first) && is_dense(*second) && inner.width % kTileColumns != 0) {
      pad_between(program, *first, *second, round_up(inner.width, kTileColumns));
    }
  }
}

void fuse(Program& program) {
  const std::vector<int> readers = count_readers(program);
  std::vector<Op> kept;
  for (Op& op : program.ops) {
    const bool fused = !kept.empty() && (fuse_gate(program, readers, kept.back(), op) || fuse_add(kept.back(), op));
    if (!fused) kept.push_back(std::move(op));
  }
  program.ops = std::move(kept);
}

}  // namespace quire
