#include "backend/cuda/gemm/formats/fragments.cuh"
#include "backend/cuda/grouped/block.cuh"

namespace quire::cuda::grouped {
namespace {

using Small = BlockShape<2, 1, 1, kSmallGroup / 8, gemm::kBlockColumns, 3>;
using Large = BlockShape<4, 1, 1, kLargeQuantisedGroup / 8, gemm::kBlockColumns, 2>;

// A warp decodes its tile's blocks straight into registers, and calls later ones into L2 meanwhile.
template <DType kType, typename Shape>
class QuantisedWeights {
 public:
  static constexpr int kStageBytes = 0;

  // A warp past the matrix's last tile repeats it.
  __device__ __forceinline__ QuantisedWeights(const Product& product, int matrix, int first_tile)
      : stack_(product.weights),
        tile_(matrix * stack_.tiles + min(first_tile + Shape::warp_tile(), stack_.tiles - 1)) {}

  __device__ __forceinline__ void fetch(uint32_t /*stage*/, int column) const {
    prefetch(column);
    if (column + gemm::kBlockColumns < stack_.columns) prefetch(column + gemm::kBlockColumns);
  }

  __device__ __forceinline__ void decode(int column) {
    gemm::decode_block<kType>(stack_.format, block_at(column), threadIdx.x % kWarp, fragments_);
    // Past the last column lie other data, which may look like NaN.
    const int columns = stack_.columns - column;
    if (columns >= gemm::kBlockColumns) return;
#pragma unroll
    for (int i = 4; i < gemm::kLanePairs; ++i) fragments_[i] = i / 4 * gemm::kStepColumns < columns ? fragments_[i] : 0;
  }

  __device__ __forceinline__ uint4 read(uint32_t /*stage*/, int /*tile*/, int step) const {
    return {fragments_[4 * step], fragments_[4 * step + 1], fragments_[4 * step + 2], fragments_[4 * step + 3]};
  }

 private:
  __device__ __forceinline__ gemm::Block block_at(int column) const {
    return gemm::block_of(stack_, tile_, column / gemm::kBlockColumns);
  }

  __device__ __forceinline__ void prefetch(int column) const {
    constexpr int kLineBytes = 128;
    const gemm::Block block = block_at(column);
    const int offset = threadIdx.x % kWarp * kLineBytes;
    if (offset < stack_.format.code_bytes) prefetch_to_l2(block.codes + offset);
    if (offset < stack_.format.scale_bytes) prefetch_to_l2(block.scales + offset);
  }

  const gemm::PackedMatrix& stack_;
  int tile_;
  gemm::Fragments fragments_;
};

}  // namespace

void launch_quantised(const Queue& queue, const Product& product) {
  with_type<DType::f16, DType::bf16>(product.in.rows.type, [&]<DType kType>(TypeTag<kType>) {
    if (product.grouping.group_size <= kSmallGroup) {
      return launch_blocks<kType, Small, QuantisedWeights<kType, Small>>(queue, product);
    }
    launch_blocks<kType, Large, QuantisedWeights<kType, Large>>(queue, product);
  });
}

}  // namespace quire::cuda::grouped
