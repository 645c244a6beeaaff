#pragma once

#include "backend/cuda/kernel.h"

namespace quire::cuda {

std::span<const Kernel> rank_kernels();  // Combine and Handover

}  // namespace quire::cuda
