#pragma once

#include "backend/cuda/grouped/decoders.cuh"
#include "backend/cuda/grouped/patches.cuh"
#include "backend/cuda/grouped/widths.cuh"
#include "backend/cuda/tensor_map.h"

// Hopper's grouped kernel. The weights are wgmma's left operand, decoded into registers unless they are dense, and a
// group's pairs are its columns. Each output is one chain over ascending columns, as in block.cuh.
namespace quire::cuda::grouped {

template <typename Shape, typename Weights>
class PatchMultiplier {
 public:
  __device__ __forceinline__ PatchMultiplier(const WarpgroupArguments& arguments, int warp)
      : product_(arguments.product), warp_(warp), stages_(Memory::get().stage_ring(arguments.stages)) {}

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (gemm::RingCursor patches = Memory::get().patch_ring();; patches.advance()) {
      patches.await_full();
      const Patch& patch = Memory::get().patches[patches.stage];
      const int count = __shfl_sync(kAllLanes, patch.count, 0);  // Tells the compiler that it is uniform.
      if (count == 0) return;
      const float2 biases = biases_of(product_, patch.matrix, patch.first_tile + warp_, lane() / 4);
      Sums sums = {};
      multiply_narrowest(count, sums, typename Shape::Widths{});
      store(patch, count, biases, sums);
      gemm::arrive_if(true, patches.full() + 8);
    }
  }

 private:
  using Memory = PatchMemory<Shape, Weights>;
  using Patch = typename Memory::Patch;
  using Sums = float[Shape::kPairs / 2];
  static constexpr int kWidestMma = 16;
  static constexpr int kStepBytes = gemm::kStepColumns * 2;
  static constexpr int kTurnedPairs = Memory::kTurnedPairs;

  static __device__ __forceinline__ unsigned lane() { return threadIdx.x % kWarp; }
  // A block that names its barriers at run time takes all 16, and so leaves room for fewer blocks.
  __device__ __forceinline__ unsigned warpgroup() const { return Shape::kWarpgroups == 1 ? 0 : warp_ / 4; }

  template <int kWidth, int... kWider>
  __device__ __forceinline__ void multiply_narrowest(int count, Sums& sums,
                                                     std::integer_sequence<int, kWidth, kWider...> /*widths*/) {
    if constexpr (sizeof...(kWider) > 0) {
      if (count > kWidth) return multiply_narrowest(count, sums, std::integer_sequence<int, kWider...>{});
    }
    float narrow[kWidth / 2] = {};
    if constexpr (kWidth <= kWidestMma && !Weights::kDense) {
      multiply_by_warp(narrow);
    } else {
      multiply_by_warpgroup(narrow);
    }
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[i] = narrow[i];
  }

  // Frees the stage whose first barrier this is.
  static __device__ __forceinline__ void release(uint32_t full, bool exists = true) {
    gemm::arrive_if(exists && lane() == 0, full + 8);
  }

  // Calls multiply_stage(the stage's memory, its first column) as each arrives.
  __device__ __forceinline__ void for_each_stage(auto multiply_stage) {
#pragma unroll 1
    for (int column = 0; column < product_.weights.columns; column += Shape::kColumns, stages_.advance()) {
      stages_.await_full();
      multiply_stage(Memory::get().stage(stages_.stage), column);
    }
  }

  __device__ __forceinline__ auto decoder_of(const std::byte* stage, int column) const {
    const gemm::Block block{stage + Memory::kCodesAt + warp_ * Memory::kTileCodeBytes,
                            stage + Memory::kScalesAt + warp_ * Memory::kTileScaleBytes};
    return typename Weights::template Decoder<Shape::kSlabs>(block, column, lane());
  }

  // With mma.sync, which is quicker than a narrow wgmma and has the same bits.
  template <int kCount>
  __device__ __forceinline__ void multiply_by_warp(float (&sums)[kCount]) {
    for_each_stage([&](const std::byte* stage, int column) {
      const auto decoder = decoder_of(stage, column);
      const auto multiply = [&]<bool kUsual>(std::bool_constant<kUsual>) {
#pragma unroll
        for (int half = 0; half < 2 * Shape::kSlabs; ++half) {
          const uint32_t row = shared_address(stage) + half / 2 * Memory::kSlabBytes + lane() % 8 * gemm::kSlabRowBytes;
          const uint32_t piece = (half % 2 * 4 + lane() / 8) ^ lane() % 8;
          uint32_t inputs[kCount / 4][4];
#pragma unroll
          for (int i = 0; i < kCount / 4; ++i) {
            load_matrices<false>(row + i * 8 * gemm::kSlabRowBytes + piece * 16, inputs[i]);
          }
          HalfSlab pairs;
          decoder.template decode<kUsual>(half, pairs);
          gemm::multiply_two_steps<DType::bf16>(pairs, inputs, sums);
        }
      };
      decoder.is_usual() ? multiply(std::true_type{}) : multiply(std::false_type{});
      __syncwarp();
      release(stages_.full());
    });
  }

  // Starts kSteps of a stage, from `first` on.
  template <int kSteps, int kCount>
  static __device__ __forceinline__ void start_steps(float (&sums)[kCount], const std::byte* stage, int first,
                                                     auto weights_at) {
    // cp.async wrote what wgmma will read.
    if (first == 0) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    gemm::begin_products();
#pragma unroll
    for (int step = first; step < first + kSteps; ++step) {
      const int offset = step / gemm::kSlabSteps * Memory::kSlabBytes + step % gemm::kSlabSteps * kStepBytes;
      gemm::start_product<DType::bf16>(sums, weights_at(step - first),
                                       gemm::SharedOperand::at(shared_address(stage)).plus(offset));
    }
    gemm::commit_products();
  }

  template <int kCount>
  __device__ __forceinline__ void multiply_by_warpgroup(float (&sums)[kCount]) {
    gemm::pin(sums);
    if constexpr (Weights::kDense) {
      // Its stages are few, so each goes back as soon as it can. Meanwhile other warpgroups use the tensor cores.
      for_each_stage([&](const std::byte* stage, int /*column*/) {
        const auto weights = gemm::SharedOperand::at(shared_address(stage + Memory::kCodesAt))
                                 .plus(4 * warpgroup() * Memory::kTileCodeBytes);
        start_steps<gemm::kSlabSteps>(sums, stage, 0, [&](int step) { return weights.plus(step * kStepBytes); });
        gemm::await_products<0>();
        release(stages_.full());
      });
    } else {
      // It decodes half a slab while the tensor cores have the half before. Only the widest carries that from one stage
      // to the next, since the assembler serialises every wgmma of a kernel in which three widths do.
      constexpr bool kCarries = 2 * kCount == Shape::kPairs;
      uint32_t earlier = 0;
      for_each_stage([&](const std::byte* stage, int column) {
        const auto decoder = decoder_of(stage, column);
#pragma unroll
        for (int half = 0; half < 2 * Shape::kSlabs; ++half) {
          HalfSlab pairs;
          decoder.is_usual() ? decoder.template decode<true>(half, pairs) : decoder.template decode<false>(half, pairs);
          gemm::pin(pairs);
          start_steps<2>(sums, stage, 2 * half, [&](int step) { return &pairs[4 * step]; });
          if constexpr (kCarries) {
            gemm::await_products<1>();
            if (half == 0) release(earlier, column > 0);
          }
        }
        earlier = stages_.full();
        if constexpr (!kCarries) {
          gemm::await_products<0>();
          release(earlier);
        }
      });
      if constexpr (kCarries) {
        gemm::await_products<0>();
        release(earlier);
      }
    }
    gemm::pin(sums);
  }

  // Writes eight rows' results for eight pairs, as one piece for each pair. This lane has two pairs' of one row.
  __device__ __forceinline__ void turn(int octet, int piece, float even, float odd) const {
    const uint4* to = &Memory::get().results[warpgroup()][side_][octet * 8 + lane() % 8][piece ^ lane() % 8];
    asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};" ::"r"(shared_address(to)),
                 "r"(Bf16Pairs::round(even, odd))
                 : "memory");
  }

  // The warpgroup writes what it has turned, for the pairs from `first` on.
  template <int kTilePieces>
  __device__ __forceinline__ void write(const Patch& patch, int first, int count) {
    constexpr int kPieces = 4 * kTilePieces;
    const unsigned thread = threadIdx.x % kWarpgroupThreads;
    const int piece = (patch.first_tile + warpgroup() * 4) * kTilePieces + thread % kPieces;
    gemm::await_barrier(1 + warpgroup(), kWarpgroupThreads);
#pragma unroll
    for (int run = 0; run < kTurnedPairs; run += kWarpgroupThreads / kPieces) {
      const int pair = run + thread / kPieces;
      if (first + pair < count && piece * kChunk < product_.out.rows.width) {
        static_cast<uint4*>(product_.out.rows.data)[patch.outputs[first + pair] + piece] =
            Memory::get().results[warpgroup()][side_][pair][thread % kPieces ^ pair % 8];
      }
    }
    side_ ^= 1;
  }

  __device__ __forceinline__ void store(const Patch& patch, int count, float2 biases, const Sums& sums) {
    constexpr int kOctets = kTurnedPairs / 8;
#pragma unroll
    for (int first = 0; first < Shape::kPairs; first += kTurnedPairs) {
      if (first >= count) break;
      float2 low[kOctets];
      float2 high[kOctets];
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        const auto weights = *reinterpret_cast<const float2*>(&patch.weights[first + i * 8 + lane() % 4 * 2]);
        const float* four = &sums[first / 2 + i * 4];
        low[i] = {fmaf(four[0], weights.x, biases.x), fmaf(four[1], weights.y, biases.x)};
        high[i] = {fmaf(four[2], weights.x, biases.y), fmaf(four[3], weights.y, biases.y)};
      }
      if (product_.gated) {
        const auto apply = [&](auto gate) {
#pragma unroll
          for (int i = 0; i < kOctets; ++i) low[i] = {gate(low[i].x, high[i].x), gate(low[i].y, high[i].y)};
        };
        if (!product_.limit.is_set()) {
          apply([&](float gate, float up) { return plain_gate(product_.activation, gate, up); });
        } else if (product_.limit.kind == Limiting::soft) {
          apply([&](float gate, float up) { return capped_gate(product_.limit, gate, up); });
        } else {
          apply([&](float gate, float up) { return clamped_gate(product_.limit, gate, up); });
        }
#pragma unroll
        for (int i = 0; i < kOctets; ++i) turn(i, warp_ % 4, low[i].x, low[i].y);
        write<1>(patch, first, count);
      } else {
#pragma unroll
        for (int i = 0; i < kOctets; ++i) {
          turn(i, warp_ % 4 * 2, ungated(product_, low[i].x), ungated(product_, low[i].y));
          turn(i, warp_ % 4 * 2 + 1, ungated(product_, high[i].x), ungated(product_, high[i].y));
        }
        write<2>(patch, first, count);
      }
    }
  }

  const Product& product_;
  unsigned warp_;
  gemm::RingCursor stages_;
  int side_ = 0;  // While one side of the results is read, the other may be written.
};

template <typename Shape, typename Weights>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks)
    grouped_wgmma(const __grid_constant__ WarpgroupArguments arguments) {
  constexpr bool kMovesRegisters = Shape::kPairs > 128;
  static_assert(!kMovesRegisters || (Shape::kWarpgroups == 3 && Shape::kFetchers == kWarpgroupThreads));
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);  // Tells the compiler that it is uniform.
  if (warp == Shape::kTiles && gemm::elect_lane()) {
    gemm::prefetch_map(arguments.codes);
    if (!Weights::kDense) gemm::prefetch_map(arguments.scales);
    PatchMemory<Shape, Weights>::get().init_barriers();
  }
  __syncthreads();
  if (warp < Shape::kTiles) {
    if constexpr (kMovesRegisters) gemm::keep_registers<152, true>();
    PatchMultiplier<Shape, Weights>(arguments, warp).run();
  } else {
    if constexpr (kMovesRegisters) gemm::keep_registers<56, false>();
    PatchFetcher<Shape, Weights>(arguments, warp).run();
  }
}

template <typename Shape, typename Weights>
void launch_patches(const Queue& queue, const Product& product, const WarpgroupLaunch& how) {
  using Memory = PatchMemory<Shape, Weights>;
  static_assert(Shape::kSlabs <= Weights::kMostSlabs);
  const int patches = Shape::row_blocks(product) * product.grouping.group_bound();
  // Where patches are few, longer rings keep blocks from crowding onto some multiprocessors while others idle.
  const int resident = std::min(std::max(gemm::divide_up(patches, how.multiprocessors), 2), int{Shape::kBlocks});
  // A multiprocessor has 228 KiB, and keeps 1 KiB for each block.
  const int room = (228 / resident - 1) * 1024 - int{sizeof(Memory)};
  const int stages = std::min(room / Memory::kStageBytes, int{Memory::kMaxStages});

  const gemm::PackedMatrix& weights = product.weights;
  const int tiles = weights.tiles * product.grouping.matrices;
  const MapAxis one{1, 1, int64_t{tiles} * weights.tile_bytes};
  WarpgroupArguments arguments{{}, {}, product, how, stages};
  if constexpr (Weights::kDense) {
    const int row_bytes = weights.tile_bytes / gemm::kTileRows;
    const MapAxis rows{tiles * gemm::kTileRows, Shape::kTiles * gemm::kTileRows, row_bytes};
    arguments.codes = tensor_map(weights.data, row_bytes, gemm::kSlabRowBytes, rows, one, CU_TENSOR_MAP_SWIZZLE_128B);
  } else {
    const auto map = [&](int from, int to, int box_bytes) {
      return tensor_map(weights.data + from, to - from, box_bytes, {tiles, Shape::kTiles, weights.tile_bytes}, one,
                        CU_TENSOR_MAP_SWIZZLE_NONE);
    };
    arguments.codes = map(0, weights.scales_at, Memory::kTileCodeBytes);
    arguments.scales = map(weights.scales_at, weights.tile_bytes, Memory::kTileScaleBytes);
  }
  const auto kernel = grouped_wgmma<Shape, Weights>;
  // A multiprocessor's share of shared memory cannot grow while a block runs, and the next kernel's may need it all.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "raising a kernel's shared memory");
  const dim3 grid(std::min(patches, how.multiprocessors * resident));
  launch(queue, kernel, {grid, dim3(Shape::kThreads), sizeof(Memory) + stages * Memory::kStageBytes}, arguments);
}

}  // namespace quire::cuda::grouped
