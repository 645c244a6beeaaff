#pragma once

#include "backend/cuda/kernel.h"
#include "backend/cuda/rows/rows.h"

// For kernels that take in a neighbouring norm.
namespace quire::cuda {

// The norm at `index`, if there is one there whose rows each have a block, and at most `most_width` columns.
const Norm* whole_row_norm(std::span<const Op> ops, size_t index, int most_width, const Program& program);

NormArguments load_norm_arguments(const Norm& norm, KernelBuilder& builder);

}  // namespace quire::cuda
