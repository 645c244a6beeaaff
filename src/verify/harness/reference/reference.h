#pragma once

#include "verify/harness/harness.h"

namespace quire::harness {

// What ops.h says that the ops compute, in fp64 with nothing rounded on the way.
Results<double> reference(const Case& test);

// What sampling_math.h says that sampling gives, by sorting each row. Rows whose status is not ok hold only that.
std::vector<SampleOutput> reference_sample(std::span<const float> logits, const SampleBatch& batch);

}  // namespace quire::harness
