#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/gemm/formats/fragments.cuh"

namespace quire::cuda::gemm {
namespace {

constexpr int kWarps = 4;

// A warp decodes one block, and turns it through shared memory so that it writes whole rows.
template <DType kType>
__global__ void __launch_bounds__(kWarps * 32)
    dequantise_kernel(const PackedMatrix weights, int first_tile, uint16_t* to) {
  __shared__ __align__(16) uint32_t turned[kWarps][kTileRows][kSharedRowBytes / 4];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int block = blockIdx.x * kWarps + warp;
  if (block * kBlockColumns >= weights.columns) return;

  Fragments pairs;
  decode_block<kType>(weights.format, block_of(weights, first_tile + blockIdx.y, block), lane, pairs);
#pragma unroll
  for (int i = 0; i < kLanePairs; ++i) turned[warp][lane / 4 + i % 2 * 8][i / 2 * 4 + lane % 4] = pairs[i];
  __syncwarp();

  wait_for_inputs();
  const int column = block * kBlockColumns + lane * 8;
  if (column >= weights.columns) return;
  to += int64_t{blockIdx.y} * kTileRows * weights.columns + column;
#pragma unroll
  for (int row = 0; row < kTileRows; ++row) {
    *reinterpret_cast<uint4*>(to + row * weights.columns) = reinterpret_cast<const uint4*>(turned[warp][row])[lane];
  }
}

}  // namespace

void launch_dequantise(const Queue& queue, const PackedMatrix& weights, int first_tile, int tiles, DType type,
                       void* to) {
  const dim3 grid(divide_up(weights.columns, kWarps * kBlockColumns), tiles);
  launch(queue, type == DType::f16 ? dequantise_kernel<DType::f16> : dequantise_kernel<DType::bf16>,
         {grid, kWarps * 32}, weights, first_tile, static_cast<uint16_t*>(to));
}

}  // namespace quire::cuda::gemm
