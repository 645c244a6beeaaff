#pragma once

#include "backend/cuda/gemm/formats/format.h"
#include "backend/cuda/rows/rows.h"

// A norm, a router's product and the choice of experts in one kernel, for a few tokens on Hopper. It gives the bits
// that their own three kernels do.
namespace quire::cuda {

inline constexpr int kMaxRouterTokens = 16;
inline constexpr int kMaxRouterWidth = 4096;                   // A block holds a tile of weights in registers.
inline constexpr int kMaxRouterExperts = 8 * gemm::kTileRows;  // A cluster has a block for each tile.

struct RouterArguments {
  NormArguments norm;          // One group, whose width is a multiple of 16.
  gemm::PackedMatrix weights;  // Dense, of the norm's 16-bit type.
  const float* bias = nullptr;
  RouteArguments route;
};

void launch_router(const ForwardPass& pass, const RouterArguments& arguments);

// launch_route() while the kernel before still runs. That one must let it start only once the logits are complete.
void launch_route_beside(const ForwardPass& pass, const RouteArguments& arguments);

}  // namespace quire::cuda
