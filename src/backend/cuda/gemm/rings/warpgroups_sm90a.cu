#include "backend/cuda/gemm/rings/rings.cuh"

// Hopper's kernel for dense weights, and for the fixed formats with more than a few tokens. Four warps multiply 64 rows
// by inputs that stay in shared memory, and decode their next weights while the tensor cores work.
namespace quire::cuda::gemm {
namespace {

template <DType kType, int kTokens, typename Source>
class WarpgroupWarp {
 public:
  __device__ __forceinline__ WarpgroupWarp(const Rings<kTokens, Source>& rings, int warp)
      : rings_(rings), warp_(warp), weights_(rings.weight_ring()), inputs_(rings.input_ring()) {}

  __device__ __forceinline__ void run() {
    if constexpr (Source::kDense) {
      for_each_part([&](bool /*last*/) { multiply_dense(); });
    } else {
      run_slabs();
    }
  }

 private:
  static constexpr int kStageSlabs = Rings<kTokens, Source>::kStageSlabs;
  static constexpr int kStageSteps = kStageSlabs * kSlabSteps;

  static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }

  __device__ __forceinline__ int parts() const { return Source::kDense ? 1 : rings_.shape.parts; }

  // multiply(last) starts the products of one part of a patch. `last` marks the end of the block's work.
  __device__ __forceinline__ void for_each_part(auto multiply) {
    float4 local[kTokens / 8];
    float4* first_part = local;
    // Hiding the address keeps these sums in local memory, since no registers are left for them.
    if constexpr (!Source::kDense) asm volatile("" : "+l"(first_part));
    rings_.for_each_patch([&](const Patch& patch) {
#pragma unroll 1
      for (int left = parts(); left > 0; --left) {
#pragma unroll
        for (float& sum : sums_) sum = 0;
        pin(sums_);
        multiply(patch.last && left == 1);
        await_products<0>();
        pin(sums_);
        rings_.release_inputs(latest_inputs_);
        if (left == 2) write_sums<1>(first_part, sums_);
      }
      if (parts() == 2) add_sums<1>(first_part, sums_);
      rings_.template store<kType>(patch, warp_, sums_);
    });
  }

  // A warp with no tile of its own repeats the last.
  __device__ __forceinline__ Block staged_block() const {
    return rings_.staged_block(weights_.stage, min(warp_, rings_.shape.tiles - 1));
  }

  __device__ __forceinline__ SharedOperand take_inputs() {
    inputs_.await_full();
    earlier_inputs_ = latest_inputs_;
    latest_inputs_ = inputs_.stage;
    inputs_.advance();
    return SharedOperand::at(rings_.address(rings_.layout.inputs_at)).plus(latest_inputs_ * rings_.layout.input_stride);
  }

  static __device__ __forceinline__ SharedOperand at_step(SharedOperand stage, int step, int rows) {
    return stage.plus(step % kStageSteps / kSlabSteps * rows * kSlabRowBytes + step % kSlabSteps * kStepColumns * 2);
  }

  // Starts a block's steps from `first` on, and waits for those before them.
  template <int kSteps>
  __device__ __forceinline__ void multiply(auto weights_at, SharedOperand inputs, int first, bool follows) {
    begin_products();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      start_product<kType>(sums_, weights_at(i), at_step(inputs, first + i, rings_.layout.input_rows));
    }
    commit_products();
    await_products<1>();
    if (first % kStageSteps == 0) rings_.release_inputs(earlier_inputs_, follows);
  }

  __device__ __forceinline__ void multiply_dense() {
    const SharedOperand first = SharedOperand::at(rings_.address(warp_ / 4 * 64 * kSlabRowBytes));
    int earlier = 0;
#pragma unroll 1
    for (int i = 0; i < rings_.stages_of_row(); ++i) {
      weights_.await_full();
      const SharedOperand weights = first.plus(weights_.stage * rings_.layout.weight_stride);
      const auto weights_at = [&](int step) { return at_step(weights, step, rings_.shape.tiles * kTileRows); };
      multiply<kStageSteps>(weights_at, take_inputs(), 0, i > 0);
      if constexpr (kTokens <= 32) {
        // Memory is the limit, so the stage goes back as soon as it can.
        await_products<0>();
        rings_.release_weights(weights_.stage);
      } else {
        rings_.release_weights(earlier, i > 0);
        earlier = weights_.stage;
      }
      weights_.advance();
    }
    await_products<0>();
    rings_.release_weights(earlier, kTokens > 32);
  }

  // A fixed format, a slab at a time. There are too few warps to hide each other's waits, so each reads codes
  // and works out scales a block ahead.
  __device__ __forceinline__ void run_slabs() {
    constexpr int kBits = Source::kCodeBits;
    const Format format = rings_.format();
    uint32_t words[4 * kBits + 1];
    weights_.await_full();
    read_words(staged_block(), lane(), words);
    BlockScales<kType> next(format, staged_block(), lane());
    const int blocks = rings_.blocks() >> (parts() - 1);
    for_each_part([&](bool last) {
#pragma unroll 1
      for (int i = 0; i < blocks; ++i) {
        rings_.release_weights(weights_.stage);
        weights_.advance(last && i + 1 == blocks ? 0 : 1);  // The last block is read again, and not used.
        weights_.await_full();
        SharedOperand inputs = take_inputs();
        const Block block = staged_block();
        BlockScales<kType> scales = next;
        next = {format, block, lane()};
#pragma unroll
        for (int slab = 0; slab < kBlockSlabs; ++slab) {
          uint32_t pairs[4 * kSlabSteps];
          fixed_levels<kType, Source>(&words[slab * kBits], pairs);
          read_words(block, lane(), words, slab * kBits / 4, (slab + 1) * kBits / 4);
          scales.apply(format, slab * kSlabSteps, pairs);
          pin(pairs);
          if (slab > 0 && slab % kStageSlabs == 0) inputs = take_inputs();
          multiply<kSlabSteps>([&](int step) { return &pairs[4 * step]; }, inputs, slab * kSlabSteps, i + slab > 0);
        }
      }
    });
  }

  const Rings<kTokens, Source>& rings_;
  int warp_;
  RingCursor weights_;
  RingCursor inputs_;
  int latest_inputs_ = 0;  // The stages that products may still be reading.
  int earlier_inputs_ = 0;
  float sums_[kTokens / 2];
};

template <DType kType, int kTokens, typename Source>
__global__ void __launch_bounds__((kMaxWarpgroupWarps + fetching_warps(kTokens)) * 32, 1)
    warpgroup_kernel(const __grid_constant__ RingArguments arguments) {
  const Rings<kTokens, Source> rings(arguments);
  rings.run([&](int warp) { WarpgroupWarp<kType, kTokens, Source>(rings, warp).run(); });
}

template <DType kType, typename Source>
RingKernel kernel_for(int tokens) {
  if (tokens == 32) return warpgroup_kernel<kType, 32, Source>;
  if (tokens == 64) return warpgroup_kernel<kType, 64, Source>;
  if (tokens == 128) return warpgroup_kernel<kType, 128, Source>;
  return warpgroup_kernel < kType, Source::kDense ? 8 : 256, Source > ;
}

template <DType kType>
RingKernel kernel_for(const Format& format, int tokens) {
  if (format.levels == Levels::dense) return kernel_for<kType, DenseFormat>(tokens);
  return with_fixed_format(format, [&]<typename Source>(Source) { return kernel_for<kType, Source>(tokens); });
}

}  // namespace

RingKernel warpgroup_kernel_for(const Product& product, const RingShape& shape) {
  const Format& format = product.weights.format;
  return product.in.type == DType::f16 ? kernel_for<DType::f16>(format, shape.tokens)
                                       : kernel_for<DType::bf16>(format, shape.tokens);
}

}  // namespace quire::cuda::gemm
