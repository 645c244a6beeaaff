#include "models/blocks/layers.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace quire {
namespace {

bool have_equal_numbers(const TensorPtr& a, const TensorPtr& b) {
  constexpr int64_t kRowsAtOnce = 256;
  for (int64_t row = 0; row < a->rows(); row += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, a->rows() - row);
    const bool equal = decode_all(*slice_rows(a, row, rows)) == decode_all(*slice_rows(b, row, rows));
    a->release(row, rows);
    b->release(row, rows);
    if (!equal) return false;
  }
  return true;
}

WeightVector repeated(const WeightVector& numbers, int times) {
  WeightVector all;
  all.name = numbers.name;
  for (int i = 0; i < times; ++i) all.insert(all.end(), numbers.begin(), numbers.end());
  return all;
}

}  // namespace

Value embed(Builder& builder, const TensorPtr& table, EmbedIndex index) {
  return builder.record(Embed{.table = table, .index = index}, static_cast<int>(table->columns()));
}

Value scaled(Value x, double factor, float cap) {
  if (factor == 1 && cap == 0) return x;
  return x.builder->record(Scale{.factor = static_cast<float>(factor), .cap = cap, .in = x.id}, x.width(),
                           x.builder->program().value(x.id).type);
}

Value to_float32(Value x) { return x.builder->record(Scale{.in = x.id}, x.width(), DType::f32); }

Value activate(Activation activation, Value x) {
  return x.builder->record(Gate{.activation = activation, .gate = x.id}, x.width());
}

Value gated(Activation activation, Value gate, Value up, const GateLimit& limit) {
  if (limit.is_set() && activation != Activation::silu) {
    fail(ErrorKind::unsupported, "the config limits a gate whose hidden_act is not silu, which Quire cannot do");
  }
  return up.builder->record(Gate{.activation = activation, .gate = gate.id, .up = up.id, .limit = limit}, up.width());
}

Value pick_columns(Value x, Runs runs) {
  Shuffle op{.left = x.id};
  for (int first = runs.first; first < x.width(); first += runs.period) {
    for (int column = first; column < first + runs.size; ++column) op.columns.push_back(column);
  }
  return x.builder->record(std::move(op), x.width() / runs.period * runs.size);
}

Value join(std::span<const Value> parts) {
  Value all = parts.front();
  for (const Value& part : parts.subspan(1)) {
    const int width = all.width() + part.width();
    Shuffle op{.columns = std::vector<int32_t>(static_cast<size_t>(width)), .left = all.id, .right = part.id};
    std::iota(op.columns.begin(), op.columns.end(), 0);
    all = all.builder->record(std::move(op), width);
  }
  return all;
}

WeightVector norm_weight(const Scope& scope, int size, const NormStyle& style) {
  WeightVector weight = scope.vector("weight", size);
  for (float& number : weight) number += style.offset;
  return weight;
}

Value norm(const Scope& scope, Value x, const NormStyle& style, int groups) {
  const int size = x.width() / groups;
  Norm op{style.kind, style.epsilon, groups, repeated(norm_weight(scope, size, style), groups), {}, x.id};
  if (style.bias) op.bias = repeated(scope.vector("bias", size), groups);
  return x.builder->record(std::move(op), x.width());
}

Value norm(Value x, const NormStyle& style, int groups, WeightVector weight) {
  return x.builder->record(Norm{style.kind, style.epsilon, groups, std::move(weight), {}, x.id}, x.width());
}

Value linear(const Scope& scope, Value x, int outputs, const LinearOptions& options) {
  Linear op{.weights = {scope.matrix(outputs, x.width(), options.role)}, .in = x.id};
  if (options.bias) op.bias = scope.vector("bias", outputs);
  if (!fits_in_linear(options.activation))
    return activate(options.activation, x.builder->record(std::move(op), outputs));
  op.activation = options.activation;
  return x.builder->record(std::move(op), outputs);
}

Value score(const Scope& scope, Value x, int outputs, bool bias) {
  Linear op{.weights = {scope.matrix(outputs, x.width(), MatrixRole::table)}, .in = x.id};
  if (bias) op.bias = scope.vector("bias", outputs);
  return x.builder->record(std::move(op), outputs, DType::f32);
}

FusedProjection::FusedProjection(const Scope& scope, Value x, int outputs, bool bias, MatrixRole role)
    : x_(x), weight_(scope.matrix(outputs, x.width(), role)) {
  if (bias) bias_ = scope.vector("bias", outputs);
}

Value FusedProjection::parts(const std::vector<Runs>& all) const {
  Linear op{.in = x_.id};
  op.bias.name = bias_.name;
  int width = 0;
  for (const Runs& runs : all) {
    for (int64_t first = runs.first; first < weight_->rows(); first += runs.period, width += runs.size) {
      op.weights.push_back(slice_rows(weight_, first, runs.size));
      if (!bias_.empty()) op.bias.insert(op.bias.end(), bias_.begin() + first, bias_.begin() + first + runs.size);
    }
  }
  return x_.builder->record(std::move(op), width);
}

Value gated_mlp(const Scope& scope, Value x, int inner, Activation activation, bool bias) {
  const Value gate = linear(scope["gate_proj"], x, inner, {.bias = bias});
  const Value up = linear(scope["up_proj"], x, inner, {.bias = bias});
  return linear(scope["down_proj"], gated(activation, gate, up), x.width(), {.bias = bias});
}

Value limited_mlp(const Scope& scope, Value x, int inner, const GateLimit& limit) {
  const Value gate = linear(scope["gate_proj"], x, inner);
  const Value up = linear(scope["up_proj"], x, inner);
  return linear(scope["down_proj"], gated(Activation::silu, gate, up, limit), x.width());
}

Value fused_mlp(const Scope& gate_up, const Scope& down, Value x, int inner, Activation activation) {
  const int both = checked_mul(2, inner, "the width of the gate and up projections");
  const FusedProjection projection(gate_up, x, both, false);
  const Value gate = projection.part({0, inner, both});
  const Value up = projection.part({inner, inner, both});
  return linear(down, gated(activation, gate, up), x.width());
}

Value output_head(const Scope& scope, Value x, const TensorPtr& embedding, bool tied, bool bias) {
  const auto vocabulary = static_cast<int>(embedding->rows());
  TensorPtr head = embedding;
  if (!tied || scope.has("weight")) {
    head = scope.matrix(vocabulary, x.width(), MatrixRole::table);
    if (tied && have_equal_numbers(head, embedding)) head = embedding;
  }
  Linear op{.weights = {head}, .in = x.id};
  if (bias) op.bias = scope.vector("bias", vocabulary);
  return x.builder->record(std::move(op), vocabulary, DType::f32);
}

}  // namespace quire
