#include "backend/cuda/grouped/block.cuh"

namespace quire::cuda::grouped {
namespace {

// One token's few experts must fill the card with blocks, and each block must have many bytes in flight.
using Small = BlockShape<2, 1, 1, kSmallGroup / 8, 128, 4>;
using Medium = BlockShape<4, 1, 1, kMediumGroup / 8, 128, 3>;
using Large = BlockShape<2, 2, 4, kLargeGroup / 16, 64, 3>;

template <typename Shape>
class DenseWeights {
 public:
  static constexpr int kStageBytes = Shape::kRows * Shape::kRowBytes;

  __device__ __forceinline__ DenseWeights(const Product& product, int matrix, int first_tile)
      : row_bytes_(product.weights.tile_bytes / gemm::kTileRows),
        rows_((product.weights.tiles - first_tile) * gemm::kTileRows),
        start_(product.weights.data +
               (int64_t{matrix} * product.weights.tiles + first_tile) * product.weights.tile_bytes) {}

  __device__ __forceinline__ void fetch(uint32_t stage, int column) const {
    const int offset = column * 2 + Shape::copied_piece() * 16;
#pragma unroll
    for (int first = 0; first < Shape::kRows; first += Shape::kRowsPerCopy) {
      const int row = first + Shape::copied_row();
      const bool present = row < rows_ && offset < row_bytes_;
      start_copy(stage + Shape::place(row, Shape::copied_piece()), start_ + (present ? row * row_bytes_ + offset : 0),
                 present ? 16 : 0);
    }
  }

  __device__ __forceinline__ void decode(int /*column*/) {}

  __device__ __forceinline__ uint4 read(uint32_t stage, int tile, int step) const {
    const int lane = threadIdx.x % kWarp;
    const int first_row = (Shape::warp_tile() + tile) * gemm::kTileRows;
    uint32_t words[4];
    load_matrices<false>(stage + first_row * Shape::kRowBytes + Shape::place(lane % 16, 2 * step + lane / 16), words);
    return {words[0], words[1], words[2], words[3]};
  }

 private:
  int row_bytes_;
  int rows_;
  const std::byte* start_;
};

}  // namespace

void launch_dense(const Queue& queue, const Product& product) {
  with_type<DType::f16, DType::bf16>(product.in.rows.type, [&]<DType kType>(TypeTag<kType>) {
    const int size = product.grouping.group_size;
    if (size <= kSmallGroup) return launch_blocks<kType, Small, DenseWeights<Small>>(queue, product);
    if (size <= kMediumGroup) return launch_blocks<kType, Medium, DenseWeights<Medium>>(queue, product);
    launch_blocks<kType, Large, DenseWeights<Large>>(queue, product);
  });
}

}  // namespace quire::cuda::grouped
