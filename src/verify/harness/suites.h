#pragma once

#include "verify/harness/cases/cases.h"

// Between them these reach every row of every kernel table, which the backends' tests check.
namespace quire::harness {

// For a device that keeps activations in float32. They are small enough to run under an emulator.
std::vector<Case> wide_suite();

// For a device whose activations have the --dtype's type.
std::vector<Case> narrow_suite();

}  // namespace quire::harness
