#pragma once

#include "program/builder.h"

namespace quire {

// Each token's `chosen` experts and their weights, from a router's logits.
Value route(Value logits, int chosen, Route how);

struct ExpertsOptions {
  int count = 0;
  int inner = 0;
  Activation activation = Activation::silu;
  GateLimit limit;  // See Experts, as for the next.
  bool weigh_input = false;
  bool bias = false;
  bool gates = true;
};

// The weighted sum of the routed experts, each an MLP under `scope[index]`.
Value experts(const Scope& scope, Value x, Value routes, const ExpertsOptions& options);

// `experts` under scope["experts"], routed by the logits of scope["gate"].
Value mixture(const Scope& scope, Value x, int chosen, Route how, const ExpertsOptions& options);

}  // namespace quire
