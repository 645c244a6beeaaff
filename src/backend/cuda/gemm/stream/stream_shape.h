#pragma once

#include "backend/cuda/capabilities.h"
#include "backend/cuda/gemm/launchers.h"

namespace quire::cuda::gemm {

StreamShape choose_stream_shape(const PackedMatrix& weights, int tokens, const Capabilities& capabilities);

}  // namespace quire::cuda::gemm
