#pragma once

#include <string_view>

#include "program/builder.h"

namespace quire {

// Fails on a name, as configs spell it, that no op implements.
Activation activation_named(const Config& config, std::string_view key, std::string_view otherwise);

Value embed(Builder& builder, const TensorPtr& table);
Value embed_positions(Builder& builder, const TensorPtr& table);

Value rms_norm(const Scope& scope, Value x, float epsilon);
Value layer_norm(const Scope& scope, Value x, float epsilon);

struct LinearOptions {
  bool bias = false;
  Activation activation = Activation::none;
  MatrixRole role = MatrixRole::projection;
};
Value linear(const Scope& scope, Value x, int outputs, const LinearOptions& options = {});

// down_proj(activation(gate_proj(x)) * up_proj(x))
Value gated_mlp(const Scope& scope, Value x, int inner, Activation activation, bool bias);

// The logits. A tied head uses `embedding`, unless the checkpoint also stores a head that differs from it.
Value output_head(const Scope& scope, Value x, const TensorPtr& embedding, bool tied);

}  // namespace quire
