#pragma once

#include <span>

#include "verify/harness/cases/cases.h"

// The cases of Compress and RotateHeads, and what their reference is made of.
namespace quire::harness {

// With them come routing by token and quantised HeadLinear, which the same models need.
std::vector<Case> compressor_cases(Precision precision);

// The entry that the last token ends. `inputs` has a row for each token so far: its values, then its gates.
std::vector<double> compressed_entry(const Compress& op, std::span<const std::vector<double>> inputs);

// `heads` is op.in, or with `is_key` op.key.
std::vector<double> rotated_heads(const RotateHeads& op, std::vector<double> heads, bool is_key,
                                  std::span<const double> rotations);

}  // namespace quire::harness
