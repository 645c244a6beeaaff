#include "backend/cuda/gemm/rings/rings.cuh"

// Hopper's kernel for quantised weights and few tokens, whose time goes on reading and decoding. As in the
// streaming kernel, a tile is one chain of mma.sync, and where tiles are few, teams relay its sums. That spreads 4,096
// rows over 128 multiprocessors, where warpgroups would fill only 64.
namespace quire::cuda::gemm {
namespace {

template <DType kType, int kTokens, typename Source>
class ChainWarp {
 public:
  __device__ __forceinline__ ChainWarp(const Rings<kTokens, Source>& rings, int team, int tile)
      : rings_(rings), team_(team), tile_(tile), weights_(rings.weight_ring()), inputs_(rings.input_ring()) {
    advance(team);
#pragma unroll
    for (int slab = 0; slab < kBlockSlabs; ++slab) {
      const int row = slab * rings.layout.input_rows + lane() % 8;
      slab_addresses_[slab] = rings.address(rings.layout.inputs_at) + row * kSlabRowBytes + (lane() / 8 ^ row % 8) * 16;
    }
  }

  // A chain's time is the sum of its turns, so all that can be is made ready before a turn. With two parts, even teams
  // relay the first and odd teams the second.
  __device__ __forceinline__ void relay(const Patch& patch) {
    const int teams = rings_.shape.teams;
    const int parts = rings_.shape.parts;
    const int first_barrier = 1 + tile_ * teams;
    const int next_barrier = first_barrier + team_ + parts - (team_ + parts < teams ? 0 : teams);
    float4* baton = baton_of(team_ & (parts - 1));
    float sums[kTokens / 2] = {};
#pragma unroll 1
    for (int i = team_; i < rings_.blocks(); i += teams) {
      Fragments pairs;
      weights_.await_full();
      decode_block<kType>(rings_.format(), rings_.staged_block(weights_.stage, tile_, patch.first_tile), lane(), pairs);
      rings_.release_weights(weights_.stage);
      inputs_.await_full();
      const int stage = inputs_.stage;
      Inputs early[kEarlyReads];
#pragma unroll
      for (int read = 0; read < kEarlyReads; ++read) read_inputs(stage, 2 * read, early[read]);
      if (kEarlyReads * 2 == kBlockSteps) rings_.release_inputs(stage);
      advance(teams);
      uint32_t barriers[] = {teams > 1 && i >= parts ? first_barrier + team_ : 0U,
                             teams > 1 && i + parts < rings_.blocks() ? next_barrier : 0U};
      // Never true. Without it the assembler saves registers by putting this work off until the turn has come.
      if (weights_.stage + inputs_.stage + (weights_.parity | inputs_.parity) == ~0U) {
        spoil(pairs);
        spoil(barriers);
      }

      if (barriers[0] != 0) {
        await_barrier(barriers[0], 64);
        read_sums(baton, sums);
      }
#pragma unroll
      for (int read = 0; read < kBlockSteps / 2; ++read) {
        multiply_two_steps<kType>(&pairs[8 * read], early[read % kEarlyReads], sums);
        if (read + kEarlyReads < kBlockSteps / 2)
          read_inputs(stage, 2 * (read + kEarlyReads), early[read % kEarlyReads]);
      }
      if (barriers[1] != 0) {
        write_sums(baton, sums);
        pass_barrier(barriers[1], 64);
      }
      if (kEarlyReads * 2 < kBlockSteps) rings_.release_inputs(stage);
    }
    const int last_team = (rings_.blocks() - 1) % teams;
    if (parts == 2) add_parts(last_team, sums);
    if (team_ == last_team) rings_.template store<kType>(patch, tile_, sums);
  }

  // With no teams and a fixed format it can go a slab at a time, in far fewer registers.
  __device__ __forceinline__ void run_alone(const Patch& patch) {
    constexpr int kBits = Source::kCodeBits;
    float sums[kTokens / 2] = {};
#pragma unroll 1
    for (int i = 0; i < rings_.blocks(); ++i) {
      const Block block = rings_.staged_block(weights_.stage, tile_);
      weights_.await_full();
      inputs_.await_full();
      BlockScales<kType> scales(rings_.format(), block, lane());
      uint32_t words[4 * kBits + 1];
#pragma unroll
      for (int slab = 0; slab < kBlockSlabs; ++slab) {
        uint32_t pairs[4 * kSlabSteps];
        read_words(block, lane(), words, divide_up(slab * kBits, 4), divide_up((slab + 1) * kBits, 4));
        fixed_levels<kType, Source>(&words[slab * kBits], pairs);
        scales.apply(rings_.format(), slab * kSlabSteps, pairs);
#pragma unroll
        for (int step = 0; step < kSlabSteps; step += 2) {
          Inputs inputs;
          read_inputs(inputs_.stage, slab * kSlabSteps + step, inputs);
          multiply_two_steps<kType>(&pairs[4 * step], inputs, sums);
        }
      }
      rings_.release_weights(weights_.stage);
      rings_.release_inputs(inputs_.stage);
      advance(1);
    }
    rings_.template store<kType>(patch, tile_, sums);
  }

 private:
  using Inputs = uint32_t[kTokens / 8][4];  // For two steps.
  static constexpr int kEarlyReads = kTokens == 8 ? 8 : 2;

  static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }

  __device__ __forceinline__ float4* baton_of(int part) const {
    const int baton = tile_ * rings_.shape.parts + part;
    return reinterpret_cast<float4*>(rings_.memory(rings_.layout.batons_at)) + baton * kTokens * 4 + lane();
  }

  // Either part may end long before the other, so they meet at a barrier that no relay uses.
  __device__ __forceinline__ void add_parts(int last_team, float (&sums)[kTokens / 2]) const {
    const int meeting = 1 + rings_.shape.tiles * rings_.shape.teams + tile_;
    if (team_ == last_team - 1) {
      write_sums(baton_of(0), sums);
      pass_barrier(meeting, 64);
    } else if (team_ == last_team) {
      await_barrier(meeting, 64);
      add_sums(baton_of(0), sums);
    }
  }

  __device__ __forceinline__ void advance(int count) {
    weights_.advance(count);
    inputs_.advance(count);
  }

  template <int kCount>
  static __device__ __forceinline__ void spoil(uint32_t (&values)[kCount]) {
#pragma unroll
    for (uint32_t& value : values) asm volatile("not.b32 %0, %0;" : "+r"(value));
  }

  __device__ __forceinline__ void read_inputs(int stage, int step, Inputs& inputs) const {
    const uint32_t first =
        (slab_addresses_[step / kSlabSteps] + stage * rings_.layout.input_stride) ^ step % kSlabSteps * 32;
#pragma unroll
    for (int i = 0; i < kTokens / 8; ++i) load_matrices<false>(first + i * 8 * kSlabRowBytes, inputs[i]);
  }

  const Rings<kTokens, Source>& rings_;
  int team_;
  int tile_;
  RingCursor weights_;
  RingCursor inputs_;
  uint32_t slab_addresses_[kBlockSlabs];  // Of this lane's first 16 bytes in the first stage of inputs.
};

// Without relays the registers are few enough that the next kernel's block can move in beside this one.
template <DType kType, int kTokens, typename Source, bool kRelays>
__global__ void __maxnreg__(kRelays ? 128 : 56) chain_kernel(const __grid_constant__ RingArguments arguments) {
  const Rings<kTokens, Source> rings(arguments);
  rings.run([&](int warp) {
    const int team = kRelays ? warp / rings.shape.tiles : 0;
    ChainWarp<kType, kTokens, Source> chain(rings, team, warp - team * rings.shape.tiles);
    rings.for_each_patch([&](const Patch& patch) {
      if constexpr (kRelays) {
        chain.relay(patch);
      } else {
        chain.run_alone(patch);
      }
    });
  });
}

template <DType kType, typename Source>
RingKernel relay_kernel(const RingShape& shape) {
  return shape.tokens == 8 ? chain_kernel<kType, 8, Source, true> : chain_kernel<kType, 32, Source, true>;
}

template <DType kType>
RingKernel kernel_for(const Format& format, const RingShape& shape) {
  if (!is_fixed(format)) return relay_kernel<kType, AnyFormat>(shape);
  return with_fixed_format(format, [&]<typename Source>(Source) {
    return shape.teams == 1 && shape.tokens == 8 ? chain_kernel<kType, 8, Source, false>
                                                 : relay_kernel<kType, Source>(shape);
  });
}

}  // namespace

RingKernel chain_kernel_for(const Product& product, const RingShape& shape) {
  const Format& format = product.weights.format;
  return product.in.type == DType::f16 ? kernel_for<DType::f16>(format, shape) : kernel_for<DType::bf16>(format, shape);
}

}  // namespace quire::cuda::gemm
