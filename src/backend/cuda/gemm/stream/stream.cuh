#pragma once

#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/gemm/formats/fragments.cuh"
#include "backend/cuda/gemm/formats/sources.cuh"
#include "backend/cuda/gemm/relay.cuh"

// The kernel for small batches on any card from sm_80 on, whose time goes on reading weights.
//
// Its sums may not be split, so a matrix of 4,096 rows offers only 256 chains of dependent instructions, two for each
// of an H100's multiprocessors. A warp that fetched, decoded and multiplied in turn could not keep up with memory. So a
// chain's blocks go to several teams in rotation: each fetches and decodes its block in advance, waits for the running
// sums (the baton), adds its 16 steps and passes them on.
namespace quire::cuda::gemm {

using StreamKernel = void (*)(Product, StreamShape);

// Null unless the format has kernels of its own.
StreamKernel specialised_stream_kernel(const Product& product);

__device__ __forceinline__ void fetch(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// The instruction takes only a constant. Predicates cost less than a ladder of branches.
template <int kPending = 0>
__device__ __forceinline__ void await_fetch_groups(int pending) {
  asm volatile("{ .reg .pred p; setp.eq.s32 p, %0, %1; @p cp.async.wait_group %1; }" ::"r"(pending), "n"(kPending)
               : "memory");
  if constexpr (kPending < kMaxStreamStages - 2) await_fetch_groups<kPending + 1>(pending);
}

// One warp's part. `Source::format(product)` is a constant in the specialised kernels.
template <DType kType, int kTokenTiles, typename Source>
class StreamWarp {
 public:
  __device__ __forceinline__ StreamWarp(const Product& product, const StreamShape& shape, std::byte* shared)
      : product_(product), shape_(shape) {
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // Tells the compiler that it is uniform.
    team_ = warp / shape.chains;
    chain_ = warp % shape.chains;
    stage_bytes_ = stream_stage_bytes(format(), product.tokens, shape.chains);
    baton_ = reinterpret_cast<float4*>(shared) + chain_ * kTokenTiles * 32 + lane();
    ring_ = shared + stream_baton_bytes(kTokens, shape) + team_ * shape.stages * stage_bytes_;
  }

  __device__ __forceinline__ void run() {
    const int groups = divide_up(divide_up(product_.weights.tiles, shape_.chains) - blockIdx.x, gridDim.x);
    const int items = groups * blocks();
    const int own_items = divide_up(items - team_, shape_.teams);
    Cursor current = advanced({static_cast<int>(blockIdx.x) * shape_.chains + chain_, 0}, team_);
    Cursor ahead = fill_ring(current, own_items);

    Sums sums;
    int stage = 0;
    int free_stage = shape_.stages - 1;
    for (int left = own_items; left > 0; --left) {
      await_fetch_groups(shape_.stages - 2);
      await_barrier(team_, shape_.chains * 32);
      if (left >= shape_.stages) {
        fetch_weights(ahead, free_stage);
        fetch_inputs(ahead, free_stage);
        ahead = advanced(ahead, shape_.teams);
      }
      end_copy_group();
      if (left == shape_.lead) allow_next_kernel();

      Fragments weights;
      decode(current, stage, weights);
      if (shape_.teams > 1 && (team_ != 0 || left != own_items)) take_baton(sums);
      if (current.block == 0) {
#pragma unroll
        for (float& sum : sums) sum = 0;
      }
      multiply(stage, weights, sums);
      if (shape_.teams > 1 && team_ + (own_items - left) * shape_.teams + 1 < items) pass_baton(sums);
      if (current.block == blocks() - 1) store(current.tile, sums);

      current = advanced(current, shape_.teams);
      free_stage = stage;
      stage = stage + 1 == shape_.stages ? 0 : stage + 1;
    }
  }

 private:
  static constexpr int kTokens = kTokenTiles * 8;

  using Sums = float[4 * kTokenTiles];

  struct Cursor {
    int tile;  // Past the last in a group that is not full; such a warp repeats the last tile and stores nothing.
    int block;
  };

  __device__ __forceinline__ Format format() const { return Source::format(product_); }
  __device__ __forceinline__ int lane() const { return threadIdx.x % 32; }
  __device__ __forceinline__ int blocks() const { return divide_up(product_.weights.columns, kBlockColumns); }
  __device__ __forceinline__ int first_token() const { return blockIdx.y * kTokens; }
  __device__ __forceinline__ int tokens() const { return min(kTokens, product_.tokens - first_token()); }
  __device__ __forceinline__ std::byte* weights_at(int stage) const {
    return ring_ + stage * stage_bytes_ + chain_ * staged_block_bytes(format());
  }
  __device__ __forceinline__ uint32_t inputs_at(int stage) const {
    return shared_address(ring_) + stage * stage_bytes_ + shape_.chains * staged_block_bytes(format());
  }

  __device__ __forceinline__ Cursor advanced(Cursor cursor, int count) const {
#pragma unroll 1
    for (cursor.block += count; cursor.block >= blocks(); cursor.block -= blocks()) {
      cursor.tile += gridDim.x * shape_.chains;
    }
    return cursor;
  }

  // Calls visit(offset in the stage, source) for this lane's 16-byte pieces of a block.
  __device__ __forceinline__ void for_each_piece(Cursor cursor, auto visit) const {
    const PackedMatrix& weights = product_.weights;
    const Format packing = format();
    const int tile = min(cursor.tile, weights.tiles - 1);
    const int own = lane() * 16;
    const std::byte* start = weights.data + int64_t{tile} * weights.tile_bytes + own;
    if constexpr (Source::kDense) {
      start += cursor.block * kWarpBytes;
#pragma unroll
      for (int row = 0; row < kTileRows; ++row)
        visit(row * kSharedRowBytes + own, start + row * (weights.tile_bytes >> 4));
    } else {
      const auto visit_run = [&](int to, int from, int bytes) {
        for (int at = 0; at < bytes; at += kWarpBytes) {
          if (at + kWarpBytes <= bytes || at + own < bytes) visit(to + at + own, start + from + at);
        }
      };
      visit_run(0, cursor.block * packing.code_bytes, packing.code_bytes);
      visit_run(packing.code_bytes, scales_of(packing, weights.scales_at, cursor.block), packing.scale_bytes);
      if (packing.has_row_scale && lane() < 4) {
        visit(packing.code_bytes + packing.scale_bytes + own, weights.row_scales + tile * kTileRows + lane() * 4);
      }
    }
  }

  __device__ __forceinline__ void fetch_weights(Cursor cursor, int stage) const {
    const uint32_t to = shared_address(weights_at(stage));
    for_each_piece(cursor, [to](int at, const void* from) { fetch(to + at, from); });
  }

  __device__ __forceinline__ void fetch_inputs(Cursor cursor, int stage) const {
    const int columns = product_.weights.columns - cursor.block * kBlockColumns;
    const int stride = product_.in.stride;
    const uint16_t* from = static_cast<const uint16_t*>(product_.in.data) + int64_t{first_token()} * stride +
                           cursor.block * kBlockColumns + (lane() * 8 < columns ? lane() * 8 : 0);
    const uint32_t to = inputs_at(stage) + lane() * 16;
    if (columns >= kBlockColumns) {
#pragma unroll(kTokenTiles)
      for (int token = chain_; token < tokens(); token += shape_.chains) {
        fetch(to + token * kSharedRowBytes, from + token * stride);
      }
      return;
    }
#pragma unroll 1
    for (int token = chain_; token < tokens(); token += shape_.chains) {
      start_copy(to + token * kSharedRowBytes, from + token * stride, max(min(columns - lane() * 8, 8), 0) * 2);
    }
  }

  // Weights depend on no earlier kernel, so they are on their way before the wait. Returns the first block not fetched.
  __device__ __forceinline__ Cursor fill_ring(Cursor first, int own_items) const {
    if (own_items < shape_.lead) allow_next_kernel();
    const int staged = min(shape_.stages - 1, own_items);
    Cursor cursor = first;
#pragma unroll 1
    for (int item = 0; item < min(staged + shape_.prefetch, own_items); ++item) {
      if (item < staged) {
        fetch_weights(cursor, item);
      } else if (lane() % 2 == 0) {
        for_each_piece(cursor, [](int, const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); });
      }
      cursor = advanced(cursor, shape_.teams);
    }
    wait_for_inputs();
    cursor = first;
#pragma unroll 1
    for (int stage = 0; stage < shape_.stages - 1; ++stage) {
      if (stage < staged) fetch_inputs(cursor, stage);
      end_copy_group();
      cursor = advanced(cursor, shape_.teams);
    }
    return cursor;
  }

  __device__ __forceinline__ void decode(Cursor cursor, int stage, Fragments& weights) const {
    const std::byte* staged = weights_at(stage);
    if constexpr (Source::kDense) {
      const uint32_t from = shared_address(staged) + lane() % 16 * kSharedRowBytes + lane() / 16 * 16;
#pragma unroll
      for (int step = 0; step < kBlockSteps; ++step) {
        load_matrices<false>(from + step * 32, reinterpret_cast<uint32_t(&)[4]>(weights[4 * step]));
      }
    } else {
      const Format packing = format();
      const std::byte* scales = staged + packing.code_bytes;
      const auto* row_scales = reinterpret_cast<const float*>(scales + packing.scale_bytes);
      decode_block<kType>(packing, {staged, scales, row_scales, product_.weights.codebook}, lane(), weights);
    }
    // Past the last column lie other data, which may look like NaN.
    const int columns = product_.weights.columns - cursor.block * kBlockColumns;
    if (columns < kBlockColumns) {
      asm volatile("");  // Keeps this a branch, out of the way of whole blocks.
#pragma unroll
      for (int i = 4; i < kLanePairs; ++i) weights[i] = i / 4 * kStepColumns < columns ? weights[i] : 0;
    }
    pin(weights);  // Ahead of the wait for the baton.
  }

  __device__ __forceinline__ void take_baton(Sums& sums) const {
    await_barrier(shape_.teams + team_, shape_.chains * 64);
    read_sums(baton_, sums);
  }

  __device__ __forceinline__ void pass_baton(Sums& sums) const {
    write_sums(baton_, sums);
    pass_barrier(shape_.teams + (team_ + 1 == shape_.teams ? 0 : team_ + 1), shape_.chains * 64);
  }

  __device__ __forceinline__ void multiply(int stage, const Fragments& weights, Sums& sums) const {
    uint32_t rows[kTokenTiles];  // Absent tokens repeat the last.
#pragma unroll
    for (int i = 0; i < kTokenTiles; ++i) {
      rows[i] = inputs_at(stage) + min(i * 8 + lane() % 8, tokens() - 1) * kSharedRowBytes + lane() / 8 * 16;
    }
#pragma unroll
    for (int step = 0; step < kBlockSteps; step += 2) {
      uint32_t inputs[kTokenTiles][4];
#pragma unroll
      for (int i = 0; i < kTokenTiles; ++i) load_matrices<false>(rows[i] + step * 32, inputs[i]);
      multiply_two_steps<kType>(&weights[4 * step], inputs, sums);
    }
  }

  __device__ __forceinline__ void store(int tile, Sums& sums) const {
    if (tile >= product_.weights.tiles) return;
    store_sums<kType>(product_.epilogue, first_token() + lane() % 4 * 2, product_.tokens, tile, lane() / 4, sums);
  }

  const Product& product_;
  const StreamShape& shape_;
  int team_;
  int chain_;
  int stage_bytes_;
  float4* baton_;
  std::byte* ring_;
};

template <DType kType, int kTokenTiles, typename Source>
__global__ void __launch_bounds__(kMaxStreamWarps * 32, 1)
    stream_kernel(const __grid_constant__ Product product, const __grid_constant__ StreamShape shape) {
  extern __shared__ __align__(16) std::byte shared[];
  StreamWarp<kType, kTokenTiles, Source>(product, shape, shared).run();
}

template <DType kType, typename Source>
StreamKernel stream_kernel_for(int tokens) {
  return stream_tokens(tokens) == 8 ? stream_kernel<kType, 1, Source> : stream_kernel<kType, 4, Source>;
}

}  // namespace quire::cuda::gemm
