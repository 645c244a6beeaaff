#include "program/parallel/shard.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "program/parallel/shard_parts.h"

namespace quire {
namespace {

// Writes one rank's program from its parts of the ops.
class Assembler {
 public:
  Assembler(const Program& whole, int ranks) : whole_(whole), ranks_(ranks), held_(whole.values.size()) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
    own_.dtype = whole.dtype;
  }

  Program run(ShardParts parts) && {
    for (OpPart& part : parts.ops) add(part);
    own_.logits = take(whole_.logits, held_of(whole_.logits).columns, false);
    own_.caches = std::move(parts.caches);
    own_.states = std::move(parts.states);
    return std::move(own_);
  }

 private:
  // What this rank has of one of the whole program's values.
  struct Held {
    ValueId id = kNoValue;
    Columns columns;
    bool is_term = false;  // It is yet to be summed over the ranks.
  };

  Held& held_of(ValueId id) { return held_[static_cast<size_t>(root_of(whole_, id))]; }

  template <typename TypedOp>
  ValueId emit(TypedOp op, size_t width, DType type) {
    const ValueId out = op.out = own_.add_value({.width = static_cast<int>(width), .type = type});
    own_.ops.emplace_back(std::move(op));
    return out;
  }

  ValueId join(ValueId part, size_t width, bool first_only) {
    return emit(Combine{.ranks = ranks_, .sums = false, .first_only = first_only, .in = part}, width,
                own_.value(part).type);
  }

  // A value of just these columns of the whole program's `id`.
  ValueId take(ValueId id, const Columns& columns, bool as_term) {
    Held& held = held_of(id);
    const DType type = whole_.value(id).type;
    if (held.is_term && !as_term) {
      held.id = emit(Combine{.ranks = ranks_, .in = held.id}, held.columns.size(), type);
      held.is_term = false;
    }
    if (columns.size() == held.columns.size()) return held.id;

    const int offset = column_in_root(whole_, id);
    std::vector<int32_t> places;
    for (const int column : columns) {
      const auto found = std::ranges::lower_bound(held.columns, offset + column);
      places.push_back(static_cast<int32_t>(found - held.columns.begin()));
    }
    const auto width = static_cast<int>(places.size());
    if (places.back() - places.front() + 1 == width) {
      return own_.add_value({.width = width, .type = type, .parent = held.id, .first_column = places.front()});
    }
    return emit(Shuffle{.columns = std::move(places), .left = held.id}, columns.size(), type);
  }

  // The inputs whose terms may pass through the op unsummed, so that a shared expert joins the others' sum.
  std::vector<const ValueId*> passing_terms(const OpPart& part) {
    const Op& op = part.op;
    // Ranks that compute different columns have nothing to sum.
    const ValueId out = std::visit([](const auto& typed) { return typed.out; }, op);
    if (out == kNoValue || std::ssize(part.out) < whole_.value(out).width) return {};
    const auto is_term = [&](ValueId id) { return id != kNoValue && held_of(id).is_term; };
    if (const auto* add = std::get_if<Add>(&op); add != nullptr && is_term(add->left) && is_term(add->right)) {
      return {&add->left, &add->right};
    }
    const auto* gate = std::get_if<Gate>(&op);
    if (gate != nullptr && !gate->limit.is_set() && is_term(gate->up) && !is_term(gate->gate)) return {&gate->up};
    const auto* scale = std::get_if<Scale>(&op);
    const bool is_linear = scale != nullptr && scale->cap == 0 && is_term(scale->in) &&
                           whole_.value(scale->in).type == whole_.value(scale->out).type;
    return is_linear ? std::vector{&scale->in} : std::vector<const ValueId*>{};
  }

  void add(OpPart& part) {
    const std::vector<const ValueId*> terms = passing_terms(part);
    const Operands operands = operands_of(part.op);
    for (size_t i = 0; i < operands.inputs.size(); ++i) {
      ValueId& input = *operands.inputs[i];
      const auto whole_width = static_cast<size_t>(whole_.value(input).width);
      input = take(input, part.inputs[i], std::ranges::count(terms, &input) > 0);
      if (part.joins_input) input = join(input, whole_width, false);
    }
    if (operands.outputs.empty()) return own_.ops.push_back(std::move(part.op));  // It only fills a cache.
    const ValueId out = *operands.outputs.back();
    const bool is_slice = part.result == OpPart::Result::slice;
    const size_t width = is_slice ? static_cast<size_t>(part.slice_width) : part.out.size();
    ValueId id =
        std::visit([&](auto& op) { return this->emit(std::move(op), width, whole_.value(out).type); }, part.op);
    if (is_slice) id = join(id, part.out.size(), part.gives_logits);
    held_of(out) = {id, std::move(part.out), part.result == OpPart::Result::term || !terms.empty()};
  }

  const Program& whole_;
  std::vector<int> ranks_;
  std::vector<Held> held_;
  Program own_;
};

// Why some rank cannot take its share, or nothing.
std::string obstacle_to(const Program& program, Shard shard, Task task) {
  if (shard.count > kMaxTensorRanks) return fmt::format("Quire splits a layer at most {} ways", kMaxTensorRanks);
  try {
    for (shard.index = 0; shard.index < shard.count; ++shard.index) find_parts(program, shard, task);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    return error.what();
  }
  return {};
}

}  // namespace

void shard_layers(Program& program, const Shard& shard, Task task) {
  const auto is_mixture = [](const Op& op) { return std::holds_alternative<Experts>(op); };
  if (shard.whole_experts && std::ranges::none_of(program.ops, is_mixture)) {
    log_warning("--enable-expert-parallel has no effect: the model has no experts");
  }
  if (shard.count == 1) return;
  if (const std::string obstacle = obstacle_to(program, shard, task); !obstacle.empty()) {
    std::vector<int> counts = {1};
    for (int count = 2; count <= kMaxTensorRanks; ++count) {
      if (obstacle_to(program, {0, count, shard.whole_experts}, task).empty()) counts.push_back(count);
    }
    fail("--tensor-parallel-size {} cannot divide the model, since {}; the sizes that can are {}", shard.count,
         obstacle, fmt::join(counts, ", "));
  }
  ShardParts parts = find_parts(program, shard, task);
  for (const std::string& note : parts.notes) log_info("tensor parallel: {}", note);
  program = Assembler(program, shard.count).run(std::move(parts));
}

}  // namespace quire
