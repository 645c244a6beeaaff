#pragma once

#include <fmt/core.h>

#include "verify/harness/cases/cases.h"

namespace quire::harness {

// What a few roundings to `type` may cost, as a share of the greatest output.
inline double tolerance_of(DType type) {
  switch (type) {
    case DType::f32:
      return 5e-6;
    case DType::f16:
      return 2e-3;
    case DType::bf16:
      return 1.6e-2;
    case DType::i8:
      return 2.5e-2;
    default:
      return 0.1;
  }
}

// A case while it is being written.
struct Draft : Case {
  Draft(const std::string& title, Precision precision)
      : Case{fmt::format("{}, {}", title, name_of(precision.dtype)),
             {.dtype = precision.dtype},
             {7, 1, 5},
             tolerance_of(precision.activations)},
        type(precision.activations) {}

  ValueId value(int width, Rows rows = Rows::tokens) { return program.add_value({width, type, rows}); }
  ValueId view(ValueId parent, int first_column, int width) {
    return program.add_value({.width = width, .type = type, .parent = parent, .first_column = first_column});
  }

  ValueId floats(int width) { return program.add_value({.width = width}); }

  ValueId rotations(int count, float scale = 1) {
    Rotations op{.frequencies = {1.0F}, .scale = scale, .out = program.add_value({.width = 2 * count})};
    while (std::ssize(op.frequencies) < count) op.frequencies.push_back(op.frequencies.back() * 0.7F);
    program.ops.emplace_back(op);
    return op.out;
  }

  Case with(Op op) {
    program.ops.push_back(std::move(op));
    return static_cast<const Case&>(*this);
  }

  DType type;
};

}  // namespace quire::harness
