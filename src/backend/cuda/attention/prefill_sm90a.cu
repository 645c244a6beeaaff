#include <algorithm>

#include "backend/cuda/attention/prefill.cuh"
#include "backend/cuda/dependent_launch.cuh"

// A block stays on its multiprocessor and takes row blocks in turn. One warpgroup fetches, running ahead into the next
// row block. The other two take 64 rows each and take turns at the softmax, so that one's hides behind the other's
// wgmma. One-byte codes are widened on their way into shared memory. A tile of wide heads comes in two panels.
namespace quire::cuda {
namespace {

constexpr int kWarpgroup = 4 * kWarp;
constexpr int kThreads = 3 * kWarpgroup;
constexpr int kBandColumns = 64;
constexpr int kTowerHeadSize = kBandColumns + 16;  // Vision towers have heads of 72 or 80.
constexpr int kSwizzleBytes = 1024;                // The swizzle's period, on which a panel must start.

// A ring of panels. The fetching warpgroup and the computing warps each walk it with a copy of their own.
// kReleasers lanes of each warp release a panel: one will do where only wgmma reads it.
template <int kPanels, int kPanelBytes, int kReleasers>
class Ring {
 public:
  static constexpr int kBytes = kPanels * kPanelBytes;
  static constexpr int kBarrierBytes = 16 * kPanels;

  __device__ Ring(uint32_t panels, uint32_t barriers) : panels_(panels), barriers_(barriers) {}

  __device__ void initialise() const {
    for (int i = 0; i < 2 * kPanels; ++i) {
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barriers_ + 8 * i),
                   "r"(i % 2 == 0 ? kWarpgroup : kRowWarps * kReleasers));
    }
  }

  // start(panel) starts this thread's copies.
  template <typename Start>
  __device__ __forceinline__ void fill(const Start& start) {
    await(filled() + 8, lap() ^ 1);
    start(panel());
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled()) : "memory");
    ++count_;
  }

  // write(panel) stores this thread's part.
  template <typename Write>
  __device__ __forceinline__ void fill_by_stores(const Write& write) {
    await(filled() + 8, lap() ^ 1);
    write(panel());
    asm volatile(
        "fence.proxy.async.shared::cta;  mbarrier.arrive.shared.b64 _, "
        "[%0];" ::"r"(filled())
        : "memory");
    ++count_;
  }

  __device__ uint32_t index() const { return count_ % kPanels; }

  // The oldest panel that is not yet released, or the one so far ahead of it.
  __device__ __forceinline__ uint32_t take(int ahead = 0) const {
    Ring later = *this;
    later.count_ += ahead;
    await(later.filled(), later.lap());
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    return later.panel();
  }

  __device__ __forceinline__ void release() {
    if (threadIdx.x % kWarp < kReleasers)
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(filled() + 8) : "memory");
    ++count_;
  }

 private:
  __device__ uint32_t panel() const { return panels_ + index() * kPanelBytes; }
  __device__ uint32_t filled() const { return barriers_ + index() * 16; }  // The one for its release follows.
  __device__ uint32_t lap() const { return count_ / kPanels % 2; }

  static __device__ __forceinline__ void await(uint32_t barrier, uint32_t parity) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }

  uint32_t panels_;
  uint32_t barriers_;
  uint32_t count_ = 0;
};

template <DType kType, int kSize>
using Operands = Panel<kOperandType<kType>, kSize>;

template <DType kType, int kSize>
struct Rings {
  static constexpr int kColumns = kOutColumns<kSize>;  // Of a panel of keys or values.
  static constexpr int kParts = kSize / kColumns;
  using Queries = Ring<kParts == 1 ? 2 : 1, Operands<kType, kSize>::kBytes, kWarp>;
  // Keys and values in turn.
  using Tiles = Ring<kParts == 1 ? 4 : 5, Operands<kType, kColumns>::kBytes, kHasPeaks<kType> ? kWarp : 1>;
  static constexpr int kPanelBytes = Queries::kBytes + Tiles::kBytes;
  static constexpr int kPeaksAt = kPanelBytes + Queries::kBarrierBytes + Tiles::kBarrierBytes;
  static constexpr int kBytes = kSwizzleBytes + kPeaksAt + (kHasPeaks<kType> ? 4 * kTileKeys * sizeof(float) : 0);

  Queries queries;
  Tiles tiles;
  float* all_peaks;

  __device__ explicit Rings(uint32_t start)
      : queries(start, start + kPanelBytes),
        tiles(start + Queries::kBytes, start + kPanelBytes + Queries::kBarrierBytes),
        all_peaks(static_cast<float*>(__cvta_shared_to_generic(start + kPeaksAt))) {}

  // A tile's peaks come and go with its keys.
  __device__ float* peaks() const { return all_peaks + tiles.index() * kTileKeys; }
};

// One band of a panel as wgmma's operand: swizzled rows of 128 bytes, eight of them every 1,024.
__device__ __forceinline__ uint64_t describe(uint32_t address) {
  constexpr uint32_t kStride = kSwizzleBytes / 16;
  return uint64_t{1} << 62 | uint64_t{kStride} << 32 | (kStride << 16 | (address & 0x3FFFF) / 16);
}

#define QUIRE_4(x) "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3])
#define QUIRE_16(x) QUIRE_4((x)[0]), QUIRE_4((x)[1]), QUIRE_4((x)[2]), QUIRE_4((x)[3])
#define QUIRE_FIRST_32                                                     \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define QUIRE_NEXT_32                                                                \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

template <DType kType>
__device__ __forceinline__ void start_scores(Quarter<kType> (&scores)[4], uint64_t queries, uint64_t keys, int adds) {
#define QUIRE_WGMMA(type)                                                                                          \
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type \
               " {" QUIRE_FIRST_32 ", " QUIRE_NEXT_32 "}, %64, %65, p, 1, 1, 0, 0; }"                              \
               : QUIRE_16(scores[0].at), QUIRE_16(scores[1].at), QUIRE_16(scores[2].at), QUIRE_16(scores[3].at)    \
               : "l"(queries), "l"(keys), "r"(adds))
  if constexpr (kOperandType<kType> == DType::bf16) {
    QUIRE_WGMMA("bf16");
  } else {
    QUIRE_WGMMA("f16");
  }
#undef QUIRE_WGMMA
}

template <DType kType>
__device__ __forceinline__ void start_products(float (&products)[8][4], uint4 weights, uint64_t values, int adds) {
#define QUIRE_WGMMA(type)                                                                                         \
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type \
               " {" QUIRE_FIRST_32 "}, {%32, %33, %34, %35}, %36, p, 1, 1, 1; }"                                  \
               : QUIRE_16(products), QUIRE_16(products + 4)                                                       \
               : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "l"(values), "r"(adds))
  if constexpr (kOperandType<kType> == DType::bf16) {
    QUIRE_WGMMA("bf16");
  } else {
    QUIRE_WGMMA("f16");
  }
#undef QUIRE_WGMMA
}

// The same for a band's first 16 columns.
template <DType kType>
__device__ __forceinline__ void start_narrow_products(float (&products)[8][4], uint4 weights, uint64_t values,
                                                      int adds) {
#define QUIRE_WGMMA(type)                                                                                         \
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %13, 0; wgmma.mma_async.sync.aligned.m64n16k16.f32." type "." type \
               " {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, p, 1, 1, 1; }"                        \
               : QUIRE_4(products[0]), QUIRE_4(products[1])                                                       \
               : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "l"(values), "r"(adds))
  if constexpr (kOperandType<kType> == DType::bf16) {
    QUIRE_WGMMA("bf16");
  } else {
    QUIRE_WGMMA("f16");
  }
#undef QUIRE_WGMMA
}

// Keeps the compiler from moving uses of these registers across the instructions that order wgmma.
__device__ __forceinline__ void pin(float (*sums)[4]) { asm volatile("" : QUIRE_16(sums)); }

__device__ __forceinline__ void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void end_wgmma_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ __forceinline__ void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The two computing warpgroups' turns, on barriers 1 and 2.
__device__ __forceinline__ void await_turn() {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / kWarpgroup), "n"(2 * kWarpgroup) : "memory");
}

__device__ __forceinline__ void pass_turn() {
  asm volatile("bar.arrive %0, %1;" ::"r"(2 - threadIdx.x / kWarpgroup), "n"(2 * kWarpgroup) : "memory");
}

// Stores the `run`th 16 columns of a row in the order of pair_column(): pairs(0) gives the first pair of every four
// columns, and pairs(1) the second. Half of the lanes start with the second, or they would meet in the banks.
template <typename Rows, typename Pairs>
__device__ __forceinline__ void store_run(uint32_t panel, int row, int run, const Pairs& pairs) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int half = i ^ run / 4;
    const uint4 cell = pairs(half);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(panel + Rows::offset(row, 2 * run + half)),
                 "r"(cell.x), "r"(cell.y), "r"(cell.z), "r"(cell.w)
                 : "memory");
  }
}

__device__ __forceinline__ uint4 load_if(bool wanted, const void* from) {
  return wanted ? __ldcg(static_cast<const uint4*>(from)) : uint4{};
}

template <DType kType, int kSize>
__device__ __forceinline__ void fetch_codes(const AttentionArguments& op, const BatchTokens& batch,
                                            const RowBlock& block, Rings<kType, kSize>& rings) {
  using Rows = Operands<kType, kSize>;
  constexpr int kRuns = kSize / 16;
  const auto source = block.source<kType, kWarpgroup / kWarp>(batch);
  auto next = source.find(block.first_tile());
  rings.queries.fill_by_stores([&](uint32_t to) {
    constexpr int kInFlight = 4;
    constexpr int kRowsAtOnce = kWarpgroup / kRuns;
    const int run = threadIdx.x % kRuns;
#pragma unroll 1
    for (int first = threadIdx.x % kWarpgroup / kRuns; first < kPrefillRun; first += kInFlight * kRowsAtOnce) {
      uint4 cells[kInFlight][2];
#pragma unroll
      for (int i = 0; i < 2 * kInFlight; ++i) {
        const int row = first + i / 2 * kRowsAtOnce;
        const int column = run * 16 + i % 2 * kChunk;
        cells[i / 2][i % 2] =
            load_if(row < block.rows() && column < op.cache.head_size, block.row_in(op.query, row) + column);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        store_run<Rows>(to, first + i * kRowsAtOnce, run, [&](int half) {
          const auto pick = [&](uint32_t low, uint32_t high) {
            const uint32_t pair = half == 0 ? low : high;
            return op.query.type == DType::f16 ? pair : from_other_type<DType::f16>(pair);
          };
          const auto& [a, b] = cells[i];
          return uint4{pick(a.x, a.y), pick(a.z, a.w), pick(b.x, b.y), pick(b.z, b.w)};
        });
      }
    }
  });
#pragma unroll 1
  for (int part = 2 * block.first_tile(), end = 2 * block.tiles_end(); part < end; ++part) {
    const bool is_values = part % 2 != 0;
    const auto tile = next;
    if (is_values) next = source.find(part / 2 + 1);
    const float2 peaks = is_values ? float2{} : source.load_peaks(tile);
    uint4 codes[kRuns];
    source.template for_each_cell<kSize>(
        tile, is_values ? op.cache.values_offset() : 0, 0,
        [&](int i, auto, const void* from, bool wanted) { codes[i] = load_if(wanted, from); });
    rings.tiles.fill_by_stores([&](uint32_t to) {
      if (!is_values) {
        rings.peaks()[threadIdx.x % kWarpgroup] = peaks.x;
        rings.peaks()[kTileKeys + threadIdx.x % kWarpgroup] = peaks.y;
      }
      source.template for_each_cell<kSize>(tile, 0, 0, [&](int i, auto place, const void*, bool) {
        store_run<Rows>(to + place.rows_before * Rows::kPitch, place.row, place.cell, [&](int half) {
          const auto widen = [&](uint32_t word) { return widen_codes<kType>(word >> 16 * half, 0); };
          return uint4{widen(codes[i].x), widen(codes[i].y), widen(codes[i].z), widen(codes[i].w)};
        });
      });
    });
  }
}

template <DType kType, int kSize>
__device__ __forceinline__ void fetch(const AttentionArguments& op, const BatchTokens& batch, const RowBlock& block,
                                      Rings<kType, kSize>& rings) {
  using Rows = Operands<kType, kSize>;
  const auto source = block.source<kType, kWarpgroup / kWarp>(batch);
  auto next = source.find(block.first_tile());
  rings.queries.fill([&](uint32_t to) {
    const int cell = threadIdx.x % Rows::kCells;
#pragma unroll 2
    for (int row = threadIdx.x % kWarpgroup / Rows::kCells; row < kPrefillRun; row += kWarpgroup / Rows::kCells) {
      const bool exists = row < block.rows() && cell * kChunk < op.cache.head_size;
      start_copy_if(to + Rows::offset(row, cell), exists ? block.row_in(op.query, row) + cell * kChunk : op.query.data,
                    exists);
    }
  });
#pragma unroll 1
  for (int tile = block.first_tile(), end = block.tiles_end(); tile < end; ++tile) {
    const auto current = next;
    next = source.find(tile + 1);
    constexpr int kColumns = Rings<kType, kSize>::kColumns;
#pragma unroll 1
    for (int column = 0; column < kSize; column += kColumns) {
      rings.tiles.fill([&](uint32_t to) { source.template fetch_keys<kColumns>(current, to, column); });
    }
#pragma unroll 1
    for (int column = 0; column < kSize; column += kColumns) {
      rings.tiles.fill([&](uint32_t to) { source.template fetch_values<kColumns>(current, to, column); });
    }
  }
}

// Taking a panel takes time even once it has come, so each is taken while tensor cores are busy with the one before.
// The tile's first is already in `next`, where it leaves the next tile's unless it `is_last`. Columns from kUsed
// on are zeros, and are skipped.
template <DType kType, int kSize, int kUsed>
__device__ __forceinline__ void attend(int tile, bool is_last, uint32_t queries, uint32_t& next,
                                       Rings<kType, kSize>& rings, WarpRows<kType, kSize>& rows) {
  using Rows = Operands<kType, kSize>;
  constexpr int kParts = Rings<kType, kSize>::kParts;
  constexpr int kBands = kSize / kParts / kBandColumns;  // Of a panel.
  Quarter<kType> scores[4];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const uint64_t left = describe(queries + part * kBands * Rows::kBandBytes);
    const uint64_t keys = describe(next);
    begin_wgmma();
#pragma unroll
    for (int step = 0; step < kUsed / kParts / 16; ++step) {
      const int offset = (step / 4 * Rows::kBandBytes + step % 4 * 32) / 16;
      start_scores(scores, left + offset, keys + offset, part + step);
    }
    end_wgmma_group();
    next = rings.tiles.take(part + 1);
  }
  if constexpr (kParts == 2) {
    await_wgmma<1>();
    rings.tiles.release();
  }
  await_wgmma<0>();
#pragma unroll
  for (auto& quarter : scores) pin(quarter.at);
  if constexpr (!kHasPeaks<kType>) rings.tiles.release();

  uint4 weights[kTileSteps];
  await_turn();
  rows.weigh(tile, scores, rings.peaks(), weights);
#pragma unroll
  for (uint4& step : weights) asm volatile("" : "+r"(step.x), "+r"(step.y), "+r"(step.z), "+r"(step.w));

  pass_turn();
  if constexpr (kHasPeaks<kType>) rings.tiles.release();

  // A wide head's results leave registers for only one band's products.
  constexpr int kAtOnce = kParts == 1 ? kBands : 1;
  const auto is_narrow = [](int band) { return (band + 1) * kBandColumns > kUsed; };
  uint64_t values = 0;
#pragma unroll
  for (int first = 0; first < kParts * kBands; first += kAtOnce) {
    float products[kAtOnce][8][4];
    if (first % kBands == 0) values = describe(next);
    begin_wgmma();
#pragma unroll
    for (int band = 0; band < kAtOnce; ++band) {
      const int offset = (first + band) % kBands * Rows::kBandBytes / 16;
#pragma unroll
      for (int step = 0; step < kTileSteps; ++step) {
        const uint64_t from = values + offset + step * Rows::kPitch;
        is_narrow(first + band) ? start_narrow_products<kType>(products[band], weights[step], from, step)
                                : start_products<kType>(products[band], weights[step], from, step);
      }
      end_wgmma_group();
    }
    const int end = first + kAtOnce;
    if (end % kBands == 0 && (end < kParts * kBands || !is_last)) next = rings.tiles.take(1);
#pragma unroll
    for (int band = 0; band < kAtOnce; ++band) {
      band + 1 < kAtOnce ? await_wgmma<1>() : await_wgmma<0>();
      if ((first + band + 1) % kBands == 0) rings.tiles.release();
#pragma unroll
      for (int pair = 0; pair < (is_narrow(first + band) ? 2 : 8); ++pair) {
        asm volatile("" : QUIRE_4(products[band][pair]));  // As pin() does.
        rows.fold((first + band) * 8 + pair, products[band][pair]);
      }
    }
  }
}

// The results pass through the warp's own rows of the queries' panel, so that they leave in whole lines.
template <DType kType, int kSize>
__device__ __forceinline__ void store(const AttentionArguments& op, const RowBlock& block,
                                      const WarpRows<kType, kSize>& rows, uint32_t panel) {
  using Rows = Operands<kType, kSize>;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    rows.finish(block, half, [&](int column, uint32_t pair) {
      const uint32_t to = panel + Rows::offset(rows.row(half), column / kChunk) + column % kChunk * 2;
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(pair) : "memory");
    });
  }
  __syncwarp();
  const int cell = threadIdx.x % Rows::kCells;
#pragma unroll
  for (int done = 0; done < kWarpRows; done += kWarp / Rows::kCells) {
    const int row = threadIdx.x / kWarp * kWarpRows + done + threadIdx.x % kWarp / Rows::kCells;
    uint4 results;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(results.x), "=r"(results.y), "=r"(results.z), "=r"(results.w)
                 : "r"(panel + Rows::offset(row, cell)));
    if (row < block.rows() && cell * kChunk < op.cache.head_size) {
      reinterpret_cast<uint4*>(block.row_in(op.out, row))[cell] = results;
    }
  }
}

template <DType kType, int kSize, int kUsed = kSize>
__global__ void __launch_bounds__(kThreads, 1)
    warpgroup_attention(AttentionArguments op, BatchTokens batch, const PrefillItem* items, int row_blocks) {
  extern __shared__ uint4 memory[];
  allow_next_kernel();
  op.cache.type = kType;  // Makes constants of these.
  if constexpr (!kHasPeaks<kType>) op.out.type = kType;
  Rings<kType, kSize> rings((shared_address(memory) + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes);
  if (threadIdx.x == 0) {
    rings.queries.initialise();
    rings.tiles.initialise();
  }
  __syncthreads();
  wait_for_inputs();

  // Every other round runs backwards, which evens out the falling costs.
  const auto for_each_block = [&](auto body) {
#pragma unroll 1
    for (int round = 0; round * gridDim.x < row_blocks; ++round) {
      const int index = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
      if (index >= row_blocks) break;
      const RowBlock block(op, batch, items, index);
      if (block.rows() > 0) body(block);
    }
  };
  const int warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);  // Tells the compiler that it is uniform.
  constexpr int kRegisters = kSize > 128 ? 232 : 216;  // The three warpgroups have 504 between them.
  if (warpgroup == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(504 - 2 * kRegisters));
    for_each_block([&](const RowBlock& block) {
      if constexpr (kHasPeaks<kType>) {
        fetch_codes(op, batch, block, rings);
      } else {
        fetch(op, batch, block, rings);
      }
    });
    asm volatile("cp.async.wait_all;" ::: "memory");
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
    if (warpgroup == 1) pass_turn();
    for_each_block([&](const RowBlock& block) {
      WarpRows<kType, kSize> rows(op, block);
      const uint32_t queries = rings.queries.take();
      const uint32_t own_queries = queries + warpgroup * kPrefillRun / 2 * Operands<kType, kSize>::kPitch;
      uint32_t next = rings.tiles.take();
#pragma unroll 1
      for (int tile = block.first_tile(), end = block.tiles_end(); tile < end; ++tile) {
        attend<kType, kSize, kUsed>(tile, tile + 1 == end, own_queries, next, rings, rows);
      }
      store(op, block, rows, queries);
      rings.queries.release();
    });
    if (warpgroup == 0) await_turn();
  }
}

}  // namespace

void launch_warpgroup_attention(const ForwardPass& pass, const AttentionArguments& arguments, int multiprocessors) {
  const int row_blocks = pass.attention->prefill_count * arguments.heads;
  with_tile_shape(arguments.cache, [&]<DType kType, int kSize>(TypeTag<kType>, std::integral_constant<int, kSize>) {
    if constexpr (has_warpgroup_attention(kType, kSize)) {
      auto kernel = warpgroup_attention<kType, kSize>;
      if constexpr (kSize == 128 && !kHasPeaks<kType>) {
        if (arguments.cache.head_size <= kTowerHeadSize) kernel = warpgroup_attention<kType, kSize, kTowerHeadSize>;
      }
      launch(pass.queue, kernel, {dim3(std::min(row_blocks, multiprocessors)), kThreads, Rings<kType, kSize>::kBytes},
             arguments, pass.batch, pass.attention->prefill_items, row_blocks);
    }
  });
}

}  // namespace quire::cuda
