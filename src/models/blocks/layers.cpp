#include "models/blocks/layers.h"

#include <algorithm>

#include "base/error.h"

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

}  // namespace

Activation activation_named(const Config& config, std::string_view key, std::string_view otherwise) {
  const std::string name = config.text(key, otherwise);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
  fail(ErrorKind::unsupported, "{}: {} is '{}', an activation that Quire lacks", config.origin(), key, name);
}

Value embed(Builder& builder, const TensorPtr& table) {
  return builder.record(Embed{.table = table}, static_cast<int>(table->columns()));
}

Value embed_positions(Builder& builder, const TensorPtr& table) {
  return builder.record(Embed{.table = table, .by_position = true}, static_cast<int>(table->columns()));
}

Value rms_norm(const Scope& scope, Value x, float epsilon) {
  return x.builder->record(Norm{.epsilon = epsilon, .weight = scope.vector("weight", x.width()), .in = x.id},
                           x.width());
}

Value layer_norm(const Scope& scope, Value x, float epsilon) {
  return x.builder->record(Norm{.kind = NormKind::layer,
                                .epsilon = epsilon,
                                .weight = scope.vector("weight", x.width()),
                                .bias = scope.vector("bias", x.width()),
                                .in = x.id},
                           x.width());
}

Value linear(const Scope& scope, Value x, int outputs, const LinearOptions& options) {
  Linear op{.weights = {scope.matrix(outputs, x.width(), options.role)}, .activation = options.activation, .in = x.id};
  if (options.bias) op.bias = scope.vector("bias", outputs);
  return x.builder->record(std::move(op), outputs);
}

Value gated_mlp(const Scope& scope, Value x, int inner, Activation activation, bool bias) {
  const Value gate = linear(scope["gate_proj"], x, inner, {.bias = bias});
  const Value up = linear(scope["up_proj"], x, inner, {.bias = bias});
  const Value product = x.builder->record(Gate{.activation = activation, .gate = gate.id, .up = up.id}, inner);
  return linear(scope["down_proj"], product, x.width(), {.bias = bias});
}

Value output_head(const Scope& scope, Value x, const TensorPtr& embedding, bool tied) {
  const auto vocabulary = static_cast<int>(embedding->rows());
  TensorPtr head = embedding;
  if (!tied || scope.has("weight")) {
    head = scope.matrix(vocabulary, x.width(), MatrixRole::table);
    if (tied && have_equal_numbers(head, embedding)) head = embedding;
  }
  return x.builder->record(Linear{.weights = {head}, .in = x.id}, vocabulary, DType::f32);
}

}  // namespace quire
