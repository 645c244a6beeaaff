#include "backend/cuda/gemm/rings/ring_arguments.h"
#include "backend/cuda/tensor_map.h"

namespace quire::cuda::gemm {
namespace {

// Row-major 16-bit numbers, which arrive as slabs that tensor cores can read.
CUtensorMap slab_map(const void* data, MapAxis rows, int columns, const RingShape& shape) {
  const MapAxis slabs{columns / kSlabColumns, stage_columns(shape.tokens) / kSlabColumns, kSlabRowBytes};
  return tensor_map(data, kSlabRowBytes, kSlabRowBytes, rows, slabs, CU_TENSOR_MAP_SWIZZLE_128B);
}

void map_weights(const PackedMatrix& weights, const RingShape& shape, RingArguments& arguments) {
  const Format& format = weights.format;
  if (format.levels == Levels::dense) {
    const MapAxis rows{weights.tiles * kTileRows, shape.tiles * kTileRows, weights.tile_bytes / kTileRows};
    arguments.codes = slab_map(weights.data, rows, weights.columns, shape);
    return;
  }
  const auto map = [&](int at, int runs, int box, int run_bytes) {
    return tensor_map(weights.data + at, run_bytes, run_bytes, {runs, box, run_bytes},
                      {weights.tiles, shape.tiles, weights.tile_bytes}, CU_TENSOR_MAP_SWIZZLE_NONE);
  };
  const int blocks = weights.columns / kBlockColumns;
  const int pieces = code_pieces(format);
  arguments.codes = map(0, blocks * pieces, pieces, format.code_bytes / pieces);
  if (format.scale_bytes != 0) {
    arguments.scales = map(weights.scales_at, blocks >> format.block_shift, 1, format.scale_bytes);
  }
}

}  // namespace

RingArguments ring_arguments(const Product& product, const RingShape& shape) {
  const RingLayout layout(product.weights, product.tokens, shape);
  const MapAxis tokens{product.tokens, layout.input_rows, int64_t{product.in.stride} * 2};
  const int columns = shape.head_tiles == 0 ? product.weights.columns : product.in.width;
  RingArguments arguments{{}, {}, slab_map(product.in.data, tokens, columns, shape), product, shape, layout};
  map_weights(product.weights, shape, arguments);
  return arguments;
}

void launch_ring_kernel(const Queue& queue, const void* kernel, const RingArguments& arguments, void** parameters) {
  const RingShape& shape = arguments.shape;
  // A multiprocessor's share of shared memory cannot grow while a block runs, and the next kernel's may need it all.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "raising a kernel's shared memory");
  const LaunchShape grid{static_cast<unsigned>(shape.blocks),
                         static_cast<unsigned>(shape.warps() + fetching_warps(shape.tokens)) * 32,
                         static_cast<size_t>(arguments.layout.bytes), static_cast<unsigned>(shape.cluster)};
  launch_untyped(queue, kernel, grid, parameters);
}

void launch_ring(const Queue& queue, const Product& product, const RingShape& shape) {
  const RingKernel kernel = shape.warpgroups ? warpgroup_kernel_for(product, shape) : chain_kernel_for(product, shape);
  RingArguments arguments = ring_arguments(product, shape);
  void* pointer = &arguments;
  launch_ring_kernel(queue, reinterpret_cast<const void*>(kernel), arguments, &pointer);
}

}  // namespace quire::cuda::gemm
