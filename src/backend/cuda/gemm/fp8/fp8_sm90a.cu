#include "backend/cuda/gemm/fp8/fp8.h"
#include "backend/cuda/gemm/rings/rings.cuh"

// The rings take each two FP8 columns for one of 16 bits, so a slab is a run of 128.
namespace quire::cuda::gemm {
namespace {

// sums = 64 rows of weights * `tokens` inputs over 32 columns, plus the old sums if `adds`.
#define QUIRE_DEFINE_FP8_PRODUCT(tokens, count, operands, adds_operand)                                          \
  template <DType kType>                                                                                         \
  __device__ __forceinline__ void start_fp8(float(&sums)[count], SharedOperand weights, SharedOperand inputs,    \
                                            int adds) {                                                          \
    asm volatile("{ .reg .pred p; setp.ne.s32 p, " adds_operand ", 0; wgmma.mma_async.sync.aligned.m64n" #tokens \
                 "k32.f32.e4m3.e4m3 {" QUIRE_NAMES##count "}, " operands ", p, 1, 1; }"                          \
                 : QUIRE_SUMS##count(0)                                                                          \
                 : "l"(weights.descriptor()), "l"(inputs.descriptor()), "r"(adds));                              \
  }

QUIRE_DEFINE_FP8_PRODUCT(8, 4, "%4, %5", "%6")
QUIRE_DEFINE_FP8_PRODUCT(32, 16, "%16, %17", "%18")
QUIRE_DEFINE_FP8_PRODUCT(64, 32, "%32, %33", "%34")
QUIRE_DEFINE_FP8_PRODUCT(128, 64, "%64, %65", "%66")

template <DType kType, int kTokens>
class Fp8Warp {
 public:
  __device__ __forceinline__ Fp8Warp(const Rings<kTokens, DenseFormat>& rings, int warp)
      : rings_(rings), warp_(warp), weights_(rings.weight_ring()), inputs_(rings.input_ring()) {}

  __device__ __forceinline__ void run(const float* token_scales) {
    wait_for_inputs();
    rings_.for_each_patch([&](const Patch& patch) {
      const PackedMatrix& weights = rings_.product.weights;
      const float* row_scales = weights.row_scales + min(patch.first_tile + warp_, weights.tiles - 1) * kTileRows;
      const float of_rows[] = {row_scales[lane() / 4], row_scales[lane() / 4 + 8]};
      // Lane l holds those of tokens l, l + 32 and so on.
      float of_tokens[divide_up(kTokens, 32)];
#pragma unroll
      for (int i = 0; i < divide_up(kTokens, 32); ++i) {
        of_tokens[i] = token_scales[min(patch.first_token + i * 32 + lane(), rings_.product.tokens - 1)];
      }
      float sums[kTokens / 2] = {};
#pragma unroll 1
      for (int i = 0; i < rings_.stages_of_row(); ++i) add_stage(sums);
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        const float of_token = __shfl_sync(~0U, of_tokens[i / 16], i % 16 / 4 * 8 + lane() % 4 * 2 + i % 2);
        sums[i] = sums[i] * of_rows[i / 2 % 2] * of_token;
      }
      rings_.template store<kType>(patch, warp_, sums);
    });
  }

 private:
  static constexpr int kStageSlabs = Rings<kTokens, DenseFormat>::kStageSlabs;

  static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }

  __device__ __forceinline__ void add_stage(float (&sums)[kTokens / 2]) {
    const RingLayout& layout = rings_.layout;
    const auto weights =
        SharedOperand::at(rings_.address(warp_ / 4 * 64 * kSlabRowBytes)).plus(weights_.stage * layout.weight_stride);
    const auto inputs = SharedOperand::at(rings_.address(layout.inputs_at)).plus(inputs_.stage * layout.input_stride);
    float runs[kStageSlabs][kTokens / 2];
    weights_.await_full();
    inputs_.await_full();
    begin_products();
#pragma unroll
    for (int i = 0; i < kStageSlabs * kSlabSteps; ++i) {
      const int slab = i % kStageSlabs;
      const int step = i / kStageSlabs;
      const auto offset = [&](int rows) { return slab * rows * kSlabRowBytes + step * (kSlabRowBytes / kSlabSteps); };
      start_fp8<kType>(runs[slab], weights.plus(offset(rings_.shape.tiles * kTileRows)),
                       inputs.plus(offset(layout.input_rows)), step);
    }
    commit_products();
    await_products<0>();
    rings_.release_weights(weights_.stage);
    rings_.release_inputs(inputs_.stage);
    weights_.advance();
    inputs_.advance();
#pragma unroll
    for (auto& run : runs) {
      pin(run);
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) sums[i] += run[i];
    }
  }

  const Rings<kTokens, DenseFormat>& rings_;
  int warp_;
  RingCursor weights_;
  RingCursor inputs_;
};

template <DType kType, int kTokens>
__global__ void __launch_bounds__((kMaxWarpgroupWarps + fetching_warps(kTokens)) * 32, 1)
    fp8_kernel(const __grid_constant__ RingArguments arguments, const float* token_scales) {
  const Rings<kTokens, DenseFormat> rings(arguments);
  rings.run([&](int warp) { Fp8Warp<kType, kTokens>(rings, warp).run(token_scales); });
}

template <DType kType>
auto kernel_for(int tokens) {
  if (tokens <= 32) return tokens == 8 ? fp8_kernel<kType, 8> : fp8_kernel<kType, 32>;
  return tokens == 64 ? fp8_kernel<kType, 64> : fp8_kernel<kType, 128>;
}

}  // namespace

bool has_fp8_kernel(int columns, const Capabilities& capabilities) {
  return capabilities.has_warpgroup_mma() && columns >= 2 * kBlockColumns && columns % (2 * kSlabColumns) == 0;
}

void launch_fp8(const Queue& queue, Product product, const float* token_scales, const Capabilities& capabilities) {
  product.weights.format = dense_format(DType::bf16);
  product.weights.columns /= 2;
  product.in.stride /= 2;
  const RingShape shape = choose_ring_shape(product, capabilities);
  const auto kernel = product.epilogue.out.type == DType::f16 ? kernel_for<DType::f16>(shape.tokens)
                                                              : kernel_for<DType::bf16>(shape.tokens);
  RingArguments arguments = ring_arguments(product, shape);
  void* pointers[] = {&arguments, &token_scales};
  launch_ring_kernel(queue, reinterpret_cast<const void*>(kernel), arguments, pointers);
}

}  // namespace quire::cuda::gemm
