#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/latent/arithmetic.cuh"
#include "backend/cuda/matrix.cuh"

// Decode, and prefill without wgmma. A block takes one or two bundles. In a stage, warp w scores keys 8w to 8w + 7, and
// then weighs the wth eighth of the latent columns. Tiles are folded by their own block or, if several blocks shared
// the token, by the merge kernel.
namespace quire::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kPageThreads = kThreads / (kStageKeys / kPageTokens);
static_assert(kStageKeys == kWarps * 8);

// Rows are an odd number of 16-byte cells apart, so that any eight of them fall in different banks.
template <int kLatent, int kBundles>
struct Shared {
  static constexpr int kSize = kLatent + kLatent / 8;
  static constexpr int kRows = kBundles * kBundleHeads;
  using Row = uint16_t[kSize + kChunk];

  struct Stage {
    Row keys[kStageKeys];
    float peaks[kStageKeys];
  };

  Row queries[kRows];
  uint16_t weights[kRows][kStageKeys + kChunk];
  float greatests[kRows][kWarps];
  float sums[kRows][kWarps];
  // One or two stages follow.

  static constexpr size_t bytes(int stages) { return sizeof(Shared) + stages * sizeof(Stage); }
  __device__ Stage& stage(int index) { return reinterpret_cast<Stage*>(this + 1)[index]; }
};

struct Bundle {
  int row = 0;
  int first_head = 0;
  int keys = 0;  // 0 if there is no such bundle.
};

template <int kBundles>
struct Task {
  Bundle bundles[kBundles];
  const int32_t* pages = nullptr;
  int first_key = 0;
  int end_key = 0;
  int first_partial = -1;  // Negative if the block has all of its tokens' tiles.
};

// The bundles of an item's tokens are counted in turn, and blockIdx.x takes them from the last, which sees most keys.
template <int kBundles>
__device__ __forceinline__ Task<kBundles> find_task(const AttentionArguments& op, const BatchTokens& batch,
                                                    const AttentionWork& work, bool decodes) {
  DecodeItem piece{.pieces = 1};
  PrefillItem item;
  if (decodes) {
    piece = work.decode_items[blockIdx.y];
    if (piece.pieces == 0) return {};
    item = {piece.sequence, piece.row, 1, batch.positions[piece.row]};
  } else {
    item = work.prefill_items[blockIdx.y];
  }
  Task<kBundles> task{.pages = batch.pages + batch.sequences[item.sequence].page_table(op.cache.group)};
  const int token_bundles = divide_up(op.heads, kBundleHeads);
#pragma unroll
  for (int i = 0; i < kBundles; ++i) {
    const int index = (gridDim.x - 1 - blockIdx.x) * kBundles + i;
    const int token = index / token_bundles;
    if (token >= item.rows) continue;
    task.bundles[i] = {item.first_row + token, index % token_bundles * kBundleHeads, item.first_position + token + 1};
    task.end_key = task.bundles[i].keys;
  }
  if (piece.pieces > 1) {
    const int tiles = divide_up(task.end_key, kTileKeys);
    task.first_key = piece.piece * tiles / piece.pieces * kTileKeys;
    task.end_key = min(task.end_key, (piece.piece + 1) * tiles / piece.pieces * kTileKeys);
    task.first_partial = piece.first_partial;
  }
  return task;
}

template <DType kOperand, int kLatent, int kBundles>
class LatentBlock {
 public:
  using Memory = Shared<kLatent, kBundles>;
  using Stage = typename Memory::Stage;

  __device__ __forceinline__ LatentBlock(const LatentArguments& arguments, const Task<kBundles>& task, Memory& shared)
      : arguments_(arguments), op_(arguments.attention), task_(task), shared_(shared) {}

  __device__ __forceinline__ void run(int stages) {
    int page = find_page(task_.first_key);
    prefetch(page);
    wait_for_inputs();
    fetch(page, shared_.stage(0));
    page = find_page(task_.first_key + kStageKeys);
    load_queries();
    int index = 0;
    for (int key = task_.first_key; key < task_.end_key; key += kStageKeys) {
      await_copies<0>();
      if (stages > 1) fetch(page, shared_.stage(index ^ 1));
      const int next_page = find_page(key + 2 * kStageKeys);
      attend(shared_.stage(index), key);
      if (stages == 1) {
        __syncthreads();
        fetch(page, shared_.stage(0));
      }
      page = next_page;
      index ^= stages - 1;
      if ((key + kStageKeys) % kTileKeys == 0 || key + kStageKeys >= task_.end_key) end_tile(key / kTileKeys);
    }
    if (task_.first_partial < 0) write();
  }

 private:
  static constexpr int kCells = Memory::kSize / kChunk;
  static constexpr int kPitch = sizeof(typename Memory::Row);
  static constexpr int kOctets = kLatent / kWarps / 8;  // Of a warp's columns.
  static constexpr int kHalves = 2 * kBundles;          // Rows that a lane has a part in.

  struct Sums {
    Normaliser normalisers[kHalves];
    float values[kBundles][kOctets][4] = {};

    __device__ __forceinline__ float* pair(int half, int octet) { return &values[half / 2][octet][half % 2 * 2]; }
  };

  static __device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }
  static __device__ __forceinline__ int warp() { return threadIdx.x / kWarp; }
  static __device__ __forceinline__ int row_of(int half) { return half * 8 + lane() / 4; }
  static __device__ __forceinline__ int column_of(int octet) { return (warp() * kOctets + octet) * 8 + lane() % 4 * 2; }
  static __device__ __forceinline__ int own_key() { return warp() * 8 + lane() % 4 * 2; }

  // The page that this thread helps to fetch, or -1.
  __device__ __forceinline__ int find_page(int first_key) const {
    const int key = first_key + threadIdx.x / kPageThreads * kPageTokens;
    return key < task_.end_key ? task_.pages[key / kPageTokens] : -1;
  }

  template <typename Body>
  static __device__ __forceinline__ void for_each_cell(Stage& stage, const Body& body) {
    auto* first = reinterpret_cast<uint4*>(stage.keys[threadIdx.x / kPageThreads * kPageTokens]);
#pragma unroll 9
    for (int done = 0; done < kPageTokens * kCells; done += kPageThreads) {
      const unsigned cell = done + threadIdx.x % kPageThreads;
      body(first + cell + cell / kCells, cell);
    }
  }

  __device__ __forceinline__ void prefetch(int page) const {
    constexpr int kLineBytes = 128;
    if (page < 0) return;
    for (int at = threadIdx.x % kPageThreads * kLineBytes; at < op_.cache.head_bytes();
         at += kPageThreads * kLineBytes) {
      prefetch_to_l2(op_.cache.head(page, 0) + at);
    }
  }

  // Whole pages are taken, and absent ones leave what was there, so all use of a stage is masked.
  __device__ __forceinline__ void fetch(int page, Stage& stage) const {
    if (page >= 0) {
      const std::byte* from = op_.cache.head(page, 0);
      if (kOperand == DType::f16 && op_.cache.has_peaks()) {
        with_type<DType::f8_e4m3, DType::i8>(op_.cache.type, [&](auto type) { widen(type, from, stage); });
      } else {
        for_each_cell(stage, [&](uint4* to, int cell) { start_copy(shared_address(to), from + cell * 16, 16); });
      }
      if (threadIdx.x % kPageThreads < kPageTokens) {
        const int slot = threadIdx.x % kPageThreads;
        const auto* peaks = reinterpret_cast<const float*>(from + op_.cache.peaks_offset());
        stage.peaks[threadIdx.x / kPageThreads * kPageTokens + slot] = op_.cache.has_peaks() ? peaks[slot] : 1.0F;
      }
    }
    end_copy_group();
  }

  template <DType kCache>
  static __device__ __forceinline__ void widen(TypeTag<kCache> /*type*/, const std::byte* from, Stage& stage) {
    for_each_cell(stage, [&](uint4* to, int cell) {
      const uint2 codes = reinterpret_cast<const uint2*>(from)[cell];
      *to = {widen_codes<kCache>(codes.x, 0), widen_codes<kCache>(codes.x, 1), widen_codes<kCache>(codes.y, 0),
             widen_codes<kCache>(codes.y, 1)};
    });
  }

  // Sixteen threads take each head of a bundle.
  __device__ __forceinline__ void load_queries() const {
    constexpr DType kOther = kOperand == DType::bf16 ? DType::f16 : DType::bf16;
    constexpr int kOwnCells = divide_up(kCells, 16);
#pragma unroll
    for (int i = 0; i < kBundles; ++i) {
      const Bundle& bundle = task_.bundles[i];
      const int head = bundle.first_head + threadIdx.x / 16;
      const auto* from = reinterpret_cast<const Chunk<kOther>*>(op_.query.data) +
                         static_cast<size_t>(bundle.row) * (op_.query.stride / kChunk) + head * kCells;
      Chunk<kOther> cells[kOwnCells] = {};
#pragma unroll
      for (int c = 0; c < kOwnCells; ++c) {
        const int cell = c * 16 + threadIdx.x % 16;
        if (bundle.keys > 0 && head < op_.heads && cell < kCells) cells[c] = from[cell];
      }
#pragma unroll
      for (int c = 0; c < kOwnCells; ++c) {
        const int cell = c * 16 + threadIdx.x % 16;
        if (cell >= kCells) continue;
        uint16_t* to = shared_.queries[i * kBundleHeads + threadIdx.x / 16] + cell * kChunk;
        if (op_.query.type == kOperand) {
          *reinterpret_cast<Chunk<kOther>*>(to) = cells[c];
        } else {
          *reinterpret_cast<Chunk<kOperand>*>(to) = Chunk<kOperand>::of([&](int j) { return cells[c][j]; });
        }
      }
    }
  }

  static __device__ __forceinline__ uint4 left_operand(const void* own_row, int step) {
    uint32_t words[4];
    load_matrices<false>(shared_address(own_row) + lane() / 16 * 16 + step * 32, words);
    return {words[0], words[1], words[2], words[3]};
  }

  // Even and odd steps make a chain each.
  __device__ __forceinline__ void score(const Stage& stage, float (&scores)[kHalves][2]) const {
    float chains[kBundles][2][4] = {};
    const uint32_t keys = shared_address(stage.keys[warp() * 8 + lane() % 8]) + lane() / 8 * 16;
#pragma unroll
    for (int step = 0; step < kCells / 2; step += 2) {
      uint32_t words[4];
      load_matrices<false>(keys + step * 32, words);
#pragma unroll
      for (int i = 0; i < 2 * kBundles; ++i) {
        const uint4 query = left_operand(shared_.queries[i / 2 * kBundleHeads + lane() % 16], step + i % 2);
        mma<kOperand>(chains[i / 2][i % 2], query, words[i % 2 * 2], words[i % 2 * 2 + 1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kBundles; ++i) scores[i / 2][i % 2] = chains[i / 4][0][i % 4] + chains[i / 4][1][i % 4];
  }

  template <typename Combine>
  static __device__ __forceinline__ float of_all_warps(const float (&row)[kWarps], Combine combine) {
    const float2 two = reinterpret_cast<const float2*>(row)[lane() % 4];
    return reduce_lanes<4>(combine(two.x, two.y), combine);
  }

  __device__ __forceinline__ void attend(const Stage& stage, int first_key) {
    float scores[kHalves][2];
    score(stage, scores);
    const float peaks[] = {stage.peaks[own_key()], stage.peaks[own_key() + 1]};
    const float factor = kLog2E * op_.scale / op_.cache.code_limit();
    const auto sees = [&](int half, int i) { return first_key + own_key() + i < task_.bundles[half / 2].keys; };
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
#pragma unroll
      for (int i = 0; i < 2; ++i) scores[half][i] = sees(half, i) ? scores[half][i] * peaks[i] * factor : kHiddenScore;
      const float greatest = reduce_lanes<4>(fmaxf(scores[half][0], scores[half][1]), Greatest{});
      if (lane() % 4 == 0) shared_.greatests[row_of(half)][warp()] = greatest;
    }
    __syncthreads();

    float decays[kHalves];
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float& greatest = tile_.normalisers[half].greatest;
      const float before = greatest;
      greatest = fmaxf(before, of_all_warps(shared_.greatests[row_of(half)], Greatest{}));
      decays[half] = power_of_two(before - greatest);
      const float weights[] = {weight_of(scores[half][0], greatest), weight_of(scores[half][1], greatest)};
      const float sum = reduce_lanes<4>(weights[0] + weights[1], Sum{});
      if (lane() % 4 == 0) shared_.sums[row_of(half)][warp()] = sum;
      *reinterpret_cast<uint32_t*>(&shared_.weights[row_of(half)][own_key()]) =
          pack<kOperand>(sees(half, 0) ? weights[0] * peaks[0] : 0.0F, sees(half, 1) ? weights[1] * peaks[1] : 0.0F);
    }
    __syncthreads();

#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float& sum = tile_.normalisers[half].sum;
      sum = fmaf(sum, decays[half], of_all_warps(shared_.sums[row_of(half)], Sum{}));
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i) tile_.pair(half, i / 2)[i % 2] *= decays[half];
    }
    weigh(stage, first_key);
  }

  // A key that a token does not see may hold NaN, so its bits are cleared.
  __device__ __forceinline__ void weigh(const Stage& stage, int first_key) {
    const int first_column = Memory::kSize - kLatent + warp() * kOctets * 8 + lane() / 16 * 8;
    const uint32_t values = shared_address(stage.keys[lane() % 16] + first_column);
#pragma unroll
    for (int step = 0; step < kStageKeys / 16; ++step) {
      uint4 weights[kBundles];
      uint32_t masks[kBundles][2];
#pragma unroll
      for (int i = 0; i < kBundles; ++i) {
        weights[i] = left_operand(shared_.weights[i * kBundleHeads + lane() % 16], step);
#pragma unroll
        for (int word = 0; word < 2; ++word) {
          const int seen = task_.bundles[i].keys - (first_key + step * 16 + word * 8 + lane() % 4 * 2);
          masks[i][word] = seen > 1 ? ~0U : (seen == 1 ? 0xFFFFU : 0U);
        }
      }
#pragma unroll
      for (int octet = 0; octet < kOctets; octet += 2) {
        uint32_t words[4];
        load_matrices<true>(values + step * 16 * kPitch + octet * 16, words);
#pragma unroll
        for (int i = 0; i < 2 * kBundles; ++i) {
          mma<kOperand>(tile_.values[i / 2][octet + i % 2], weights[i / 2], words[i % 2 * 2] & masks[i / 2][0],
                        words[i % 2 * 2 + 1] & masks[i / 2][1]);
        }
      }
    }
  }

  // Calls visit(half, row of the batch, head) for this lane's heads that exist.
  template <typename Visit>
  __device__ __forceinline__ void for_each_head(const Visit& visit) const {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const Bundle& bundle = task_.bundles[half / 2];
      const int head = bundle.first_head + row_of(half % 2);
      if (bundle.keys > 0 && head < op_.heads) visit(half, bundle.row, head);
    }
  }

  __device__ __forceinline__ void end_tile(int tile) {
    if (task_.first_partial >= 0) {
      for_each_head([&](int half, int /*row*/, int head) {
        float* partial = partial_of(arguments_, kLatent, task_.first_partial + tile, head);
        if (column_of(0) == 0) *reinterpret_cast<Normaliser*>(partial + kLatent) = tile_.normalisers[half];
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet) {
          const float* pair = tile_.pair(half, octet);
          *reinterpret_cast<float2*>(partial + column_of(octet)) = {pair[0], pair[1]};
        }
      });
    } else {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const Fold fold(total_.normalisers[half], tile_.normalisers[half]);
#pragma unroll
        for (int i = 0; i < 2 * kOctets; ++i) {
          float& so_far = total_.pair(half, i / 2)[i % 2];
          so_far = fold(so_far, tile_.pair(half, i / 2)[i % 2]);
        }
      }
    }
    tile_ = {};
  }

  __device__ __forceinline__ void write() {
    for_each_head([&](int half, int row, int head) {
      const Finish finish(op_, head, total_.normalisers[half]);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const float* pair = total_.pair(half, octet);
        *result_of(op_, kLatent, row, head, column_of(octet)) = finish(pair[0], pair[1]);
      }
    });
  }

  const LatentArguments& arguments_;
  const AttentionArguments& op_;
  const Task<kBundles>& task_;
  Memory& shared_;
  Sums tile_;
  Sums total_;
};

template <DType kOperand, int kLatent, int kBundles>
__global__ void __launch_bounds__(kThreads, 1)
    latent_attention(const __grid_constant__ LatentArguments arguments, BatchTokens batch, AttentionWork work,
                     bool decodes, int stages) {
  extern __shared__ __align__(16) std::byte memory[];
  allow_next_kernel();
  const Task<kBundles> task = find_task<kBundles>(arguments.attention, batch, work, decodes);
  if (task.first_key >= task.end_key) return wait_for_inputs();
  auto& shared = *reinterpret_cast<Shared<kLatent, kBundles>*>(memory);
  LatentBlock<kOperand, kLatent, kBundles>(arguments, task, shared).run(stages);
}

template <DType kOperand, int kLatent>
void launch_items(const ForwardPass& pass, const LatentArguments& arguments, bool decodes) {
  const int items = decodes ? pass.attention->decode_count : pass.attention->prefill_count;
  const int bundles = divide_up(arguments.attention.heads, kBundleHeads) * (decodes ? 1 : kPrefillRun);
  const auto launch_with = [&]<int kBundles>() {
    using Memory = Shared<kLatent, kBundles>;
    const int stages = Memory::bytes(2) <= arguments.shared_bytes ? 2 : 1;
    launch(pass.queue, latent_attention<kOperand, kLatent, kBundles>,
           {dim3(divide_up(bundles, kBundles), items), kThreads, Memory::bytes(stages)}, arguments, pass.batch,
           *pass.attention, decodes, stages);
  };
  static_assert(Shared<kLatent, 1>::bytes(1) <= 99 << 10, "the least that a card with tensor cores allows");
  if (bundles > 1 && Shared<kLatent, 2>::bytes(1) <= arguments.shared_bytes)
    return launch_with.template operator()<2>();
  launch_with.template operator()<1>();
}

void launch_any(const ForwardPass& pass, const LatentArguments& arguments, bool decodes) {
  const AttentionArguments& op = arguments.attention;
  with_type<DType::bf16, DType::f16>(
      op.cache.type == DType::bf16 ? DType::bf16 : DType::f16, [&]<DType kOperand>(TypeTag<kOperand>) {
        const auto launch_for =
            op.out.width / op.heads == 512 ? launch_items<kOperand, 512> : launch_items<kOperand, 256>;
        launch_for(pass, arguments, decodes);
      });
}

}  // namespace

void launch_latent_decode(const ForwardPass& pass, const LatentArguments& arguments) {
  launch_any(pass, arguments, true);
  launch_merge(pass, arguments.attention, arguments.partials);
}

void launch_latent_prefill(const ForwardPass& pass, const LatentArguments& arguments) {
  launch_any(pass, arguments, false);
}

}  // namespace quire::cuda
