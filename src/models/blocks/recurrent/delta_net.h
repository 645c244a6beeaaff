#pragma once

#include "program/builder.h"

namespace quire {

// Whether `layer_types` calls the layer "linear_attention" rather than any of the names that configs give to attention
// over chosen keys; `otherwise` where there is no such list.
bool layer_is_linear(const Config& config, int layer, bool otherwise);

// A causal convolution of each column over its last few inputs, and then SiLU or nothing. `weights` is [column][tap].
Value short_convolution(Value x, WeightVector weights, WeightVector bias = {},
                        Activation activation = Activation::silu);

struct DeltaInputs {
  int key_heads = 0;
  int value_heads = 0;
  Value query;
  Value key;
  Value value;
  Value decay;  // For each value head, or for each of its key elements.
  Value beta;
  float decay_floor = 0;  // See DeltaRule.
};

// The gated delta rule, with the scope's A_log and dt_bias.
Value delta_rule(const Scope& scope, const DeltaInputs& inputs);

}  // namespace quire
