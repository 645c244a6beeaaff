#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/rows/route.cuh"
#include "backend/cuda/rows/router.h"

namespace quire::cuda {
namespace {

__global__ void __launch_bounds__(kWarp)
    route(const __grid_constant__ RouteArguments op, BatchTokens batch, bool follows) {
  extern __shared__ uint32_t words[];
  allow_next_kernel();
  // From memory, each lane's biases would come one after another.
  RouteArguments staged = op;
  if (op.bias != nullptr) {
    auto* bias = reinterpret_cast<float*>(words) + kRouteWords * op.logits.width;
#pragma unroll 4
    for (int e = threadIdx.x; e < op.logits.width; e += kWarp) bias[e] = op.bias[e];
    staged.bias = bias;
    __syncwarp();
  }
  // The fence drops what L1 has of older logits.
  follows ? __threadfence() : wait_for_inputs();
  const float* logits = static_cast<const float*>(op.logits.data) + size_t{blockIdx.x} * op.logits.stride;
  route_token(staged, batch, blockIdx.x, logits, words);
  if (follows) wait_for_inputs();  // Later kernels take its end to mean that the one before has ended too.
}

void launch_routing(const ForwardPass& pass, const RouteArguments& arguments, bool follows) {
  const size_t shared_bytes = (kRouteWords + 1) * sizeof(uint32_t) * arguments.logits.width;
  launch(pass.queue, route, {dim3(pass.rows(arguments.out)), kWarp, shared_bytes}, arguments, pass.batch, follows);
}

}  // namespace

void launch_route(const ForwardPass& pass, const RouteArguments& arguments) { launch_routing(pass, arguments, false); }

void launch_route_beside(const ForwardPass& pass, const RouteArguments& arguments) {
  launch_routing(pass, arguments, true);
}

}  // namespace quire::cuda
