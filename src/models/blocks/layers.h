#pragma once

#include <optional>
#include <span>

#include "program/builder.h"

namespace quire {

Value embed(Builder& builder, const TensorPtr& table, EmbedIndex index = EmbedIndex::token);

// x * factor, softly capped unless `cap` is 0. It records nothing where that changes nothing.
Value scaled(Value x, double factor, float cap = 0);
Value to_float32(Value x);

Value activate(Activation activation, Value x);
// activation(gate) * up
Value gated(Activation activation, Value gate, Value up, const GateLimit& limit = {});
// No limit where `bound` is 0, as configs write it.
inline GateLimit hard_limit(Limiting kind, float bound) { return bound > 0 ? GateLimit{kind, bound} : GateLimit{}; }

// Of every `period` rows or columns, the `size` from `first`.
struct Runs {
  int first = 0;
  int size = 0;
  int period = 0;
};
Value pick_columns(Value x, Runs runs);
// Side by side.
Value join(std::span<const Value> parts);

struct NormStyle {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  bool bias = false;
  float offset = 0;  // Added to each stored weight.
};
WeightVector norm_weight(const Scope& scope, int size, const NormStyle& style);
// Normalises each of `groups` runs on its own. They share the scope's weights.
Value norm(const Scope& scope, Value x, const NormStyle& style, int groups = 1);
// Likewise with `weight` for the whole row, or with none.
Value norm(Value x, const NormStyle& style, int groups, WeightVector weight = {});

struct LinearOptions {
  bool bias = false;
  Activation activation = Activation::none;
  MatrixRole role = MatrixRole::projection;
};
Value linear(const Scope& scope, Value x, int outputs, const LinearOptions& options = {});

// In fp32, and never quantised below eight bits at load: the logits of a router or of a classifier.
Value score(const Scope& scope, Value x, int outputs, bool bias = false);

// A matrix that holds several projections, one after another or interleaved by head. Parts that are recorded together
// become one product.
class FusedProjection {
 public:
  FusedProjection(const Scope& scope, Value x, int outputs, bool bias, MatrixRole role = MatrixRole::projection);
  Value part(Runs runs) const { return parts({runs}); }
  Value parts(const std::vector<Runs>& all) const;  // Side by side.

 private:
  Value x_;
  TensorPtr weight_;
  WeightVector bias_;
};

// down_proj(activation(gate_proj(x)) * up_proj(x))
Value gated_mlp(const Scope& scope, Value x, int inner, Activation activation, bool bias = false);
// The same with SiLU, within a limit.
Value limited_mlp(const Scope& scope, Value x, int inner, const GateLimit& limit);
// Like gated_mlp, from one matrix of the gate's rows and then the up's.
Value fused_mlp(const Scope& gate_up, const Scope& down, Value x, int inner, Activation activation);

// The logits. A tied head uses `embedding`, unless the checkpoint also stores a head that differs from it.
Value output_head(const Scope& scope, Value x, const TensorPtr& embedding, bool tied, bool bias = false);

}  // namespace quire
