#include "models/drafters/extension.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "program/entry_points.h"
#include "program/passes.h"

namespace quire {

Extension::Extension(Program& target, Checkpoint& checkpoint, const Numerics& numerics, const Config& config)
    : target_(target), config_(config), builder_(checkpoint, numerics) {
  if (target.streams.empty()) {
    fail(ErrorKind::unsupported, "{} reads its target's hidden states, which Quire does not give for this family",
         config.origin());
  }
  program() = std::move(target);
  done_ = std::exchange(program().ops, {});
  target_ops_ = done_.size();
  for (const Op& op : done_) {
    if (const auto* embed = std::get_if<Embed>(&op); embed != nullptr && !embedding_) embedding_ = embed->table;
    if (const auto* linear = std::get_if<Linear>(&op)) head_ = {.weights = linear->weights, .bias = linear->bias};
  }

  if (config.size("vocab_size") != embedding_->rows()) {
    fail("{}: the drafter has a vocabulary of {}, but the target has one of {}", config.origin(),
         config.size("vocab_size"), embedding_->rows());
  }
  const int wanted = config.size("target_hidden_size", config.size("hidden_size"));
  if (wanted != embedding_->columns()) {
    fail("{}: the drafter reads a hidden size of {}, but the target has one of {}", config.origin(), wanted,
         embedding_->columns());
  }
}

int Extension::target_layers() { return static_cast<int>(program().streams.size()) - 1; }

std::vector<Value> Extension::streams(std::span<const int64_t> layers) {
  if (const int trained = config_.size("num_target_layers", target_layers()); trained != target_layers()) {
    fail("{}: the drafter is for a target of {} layers, but this one has {}", config_.origin(), trained,
         target_layers());
  }
  std::vector<Value> values;
  for (const int64_t layer : layers) {
    if (layer < 0 || layer > target_layers()) {
      fail("{}: the drafter reads the hidden state after {} layers, but the target has {}", config_.origin(), layer,
           target_layers());
    }
    values.push_back({&builder_, program().streams[static_cast<size_t>(layer)]});
    keep_every_token(values.back().id);
  }
  return values;
}

Value Extension::last_hidden() {
  keep_every_token(program().last_hidden);
  return {&builder_, program().last_hidden};
}

// Moves the choice of output rows to after the op that writes `id`. No row's arithmetic depends on the others.
void Extension::keep_every_token(ValueId id) {
  if (program().value(root_of(program(), id)).rows == Rows::tokens) return;
  for (ValueInfo& value : program().values) value.rows = Rows::tokens;
  std::map<ValueId, ValueId> unselected;
  bool is_written = false;
  for (Op& op : std::exchange(done_, {})) {
    if (const auto* select = std::get_if<SelectOutputs>(&op)) {
      unselected[select->out] = select->in;
      continue;
    }
    const Operands operands = operands_of(op);
    for (ValueId* input : operands.inputs) {
      if (const auto found = unselected.find(*input); found != unselected.end()) *input = found->second;
    }
    const bool writes =
        std::ranges::any_of(operands.outputs, [&](ValueId* out) { return *out == root_of(program(), id); });
    (is_written ? program().ops : done_).push_back(std::move(op));
    is_written = is_written || writes;
  }
  select_outputs_early(program());
  for (Op& op : std::exchange(program().ops, {})) done_.push_back(std::move(op));
  target_ops_ = done_.size();
}

void Extension::require_targets_width(std::string_view part) const {
  if (config_.size("hidden_size") == embedding_->columns()) return;
  fail("{}: the drafter has no {} of its own, and its hidden size of {} is not the target's {}", config_.origin(), part,
       config_.size("hidden_size"), embedding_->columns());
}

TensorPtr Extension::embedding() const {
  require_targets_width("embedding");
  return embedding_;
}

Value Extension::target_logits(Value x) {
  require_targets_width("output head");
  Linear op = head_;
  op.in = x.id;
  return builder_.record(std::move(op), program().value(program().logits).width, DType::f32);
}

Value Extension::start_chain(Value hidden) {
  draft_ops_ = flush();
  chained_ = hidden.id;
  return builder_.record(Gather{.in = hidden.id}, hidden.width());
}

// The context entry point runs the start of the draft's ops, as far as its last write to a cache.
void Extension::finish_chain(Value logits, Value hidden) {
  const ValueInfo chained = program().value(chained_);
  const ValueId first_rows = program().add_value({.width = chained.width, .type = chained.type, .parent = chained_});
  program().ops.emplace_back(Scale{.in = hidden.id, .out = first_rows});
  end_with(logits);
  size_t prepared = done_.size();
  const auto stores_key = [](const Op& op) {
    const auto* rotate = std::get_if<RotateHeads>(&op);
    return std::holds_alternative<PrepareAttention>(op) || (rotate != nullptr && rotate->key != kNoValue);
  };
  while (!stores_key(done_[prepared - 1])) --prepared;
  finish(target_ops_, prepared, draft_ops_, done_.size());
}

void Extension::end_block(Value logits) {
  end_with(logits);
  draft_ops_ = done_.size();
}

void Extension::finish_block() {
  flush();
  finish(draft_ops_, done_.size(), target_ops_, draft_ops_);
}

// The sampler knows one place for logits.
void Extension::end_with(Value logits) {
  for (Op& op : program().ops) {
    for (ValueId* out : operands_of(op).outputs) {
      if (*out == logits.id) *out = program().logits;
    }
  }
  select_outputs_early(program());
  flush();
}

size_t Extension::flush() {
  merge_projections(program());
  fuse(program());
  for (Op& op : std::exchange(program().ops, {})) done_.push_back(std::move(op));
  return done_.size();
}

void Extension::finish(size_t first_context_op, size_t end_context_op, size_t first_draft_op, size_t end_draft_op) {
  program().ops = std::move(done_);
  declare_entry_points(program(), {{std::string(kModelEntry), 0, target_ops_},
                                   {std::string(kContextEntry), first_context_op, end_context_op},
                                   {std::string(kDraftEntry), first_draft_op, end_draft_op}});
  group_caches(program());
  target_ = std::move(program());
}

}  // namespace quire
