#pragma once

#include "verify/harness/cases/cases.h"

// The makers of block_cases(), for a backend's tests to try the sizes that matter to its kernels.
namespace quire::harness {

struct ExpertShape {
  int experts = 5;
  int slots = 2;
  int hidden = 72;
  int inner = 40;
  bool biased = false;
  std::vector<int> lengths = {70, 1, 5};
};

// A Route, and then `op` with its experts and values filled in. With relu_squared they have no gates.
Case experts_case(const std::string& title, Precision precision, const Encoding& encoding, const ExpertShape& shape,
                  Experts op);

// A norm, a router, dense experts and the next norm. With `shared`, a shared expert's output is added before that.
Case mixture_case(Precision precision, const ExpertShape& shape, Route route, bool shared = false);

Case head_linear_case(Precision precision, int heads, int rows, int columns, int unused);
Case convolution_case(Precision precision, int width, int taps, bool biased = false,
                      Activation activation = Activation::silu);
Case delta_rule_case(Precision precision, int key_heads, int heads, int key_size, int value_size, bool decay_by_row);

}  // namespace quire::harness
