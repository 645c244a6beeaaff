#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/state_space/step.cuh"
#include "backend/cuda/tensor_core.cuh"

// A block takes one head through one sequence, in chunks of 16 positions. Each warp keeps 16 rows of transpose(S) in
// registers, as mma's sums. With `fall` the running sum of -rate * step within the chunk, row t of it gives
//
//   exp(fall[t]) * transpose(S) * query[t] + the sum over s <= t of exp(fall[t] - fall[s]) * step[s] *
//                                            dot(query[t], key[s]) * value[s]
//
// and a complete chunk is then folded into S. Row t depends on no later row, so a decode step runs the same
// instructions with zeros in the rows that are yet to come. It reads S, and writes it at every 16th token.
//
// A piece of state has S as the lanes hold it, and then the unfinished chunk's keys, values and steps as they came.
namespace quire::cuda {
namespace {

constexpr DType kType = DType::bf16;
constexpr int kRows = kStateSpaceChunk;
constexpr int kStages = 3;
static_assert(kRows == 16, "A chunk is one mma deep");

// Rows are 16 bytes longer than their numbers, so that eight of them fall in different banks.
constexpr int row_bytes(int numbers) { return 2 * (numbers + kChunk); }
// A stage has a chunk's queries, keys, values and gates.
constexpr int stage_bytes(int key_size, int value_size) {
  return 2 * kRows * (row_bytes(key_size) + row_bytes(value_size));
}

__device__ __forceinline__ uint32_t pair_of(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ float half_of(uint32_t pair, int half) {
  return __uint_as_float(half == 0 ? pair << 16 : pair & 0xFFFF0000);
}

__device__ __forceinline__ uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(pair) : "r"(pair));
  return pair;
}

// With no branch.
__device__ __forceinline__ void store_if(bool wanted, uint16_t* to, uint32_t pair) {
  asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %2, 0; @wanted st.global.b32 [%0], %1; }" ::"l"(to), "r"(pair),
               "r"(wanted ? 1 : 0)
               : "memory");
}

// Lanes r and r + 16 have row r's.
struct RowStep {
  __device__ __forceinline__ RowStep(const StateSpaceArguments& op, const StateSpaceHead& head, float given)
      : input(given), step(head.step_of(op, given)), fall(-head.rate * step) {
#pragma unroll
    for (int distance = 1; distance < kRows; distance *= 2) {
      const float earlier = __shfl_up_sync(kAllLanes, fall, distance, kRows);
      fall += threadIdx.x % kRows >= distance ? earlier : 0.0F;
    }
  }

  float input;
  float step;
  float fall;
};

// What lane 4g + c needs of a chunk's steps. Its "own" rows are 2c, 2c + 1, 2c + 8 and 2c + 9.
struct Decays {
  __device__ __forceinline__ explicit Decays(const RowStep& row) {
    const int lane = threadIdx.x % kWarp;
    const float step = row.step;
    const float fall = row.fall;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      own_falls[i] = __shfl_sync(kAllLanes, fall, own_row(i));
      own_steps[i] = __shfl_sync(kAllLanes, step, own_row(i));
    }
    query_falls[0] = __shfl_sync(kAllLanes, fall, lane / 4);
    query_falls[1] = __shfl_sync(kAllLanes, fall, lane / 4 + 8);
    last_fall = __shfl_sync(kAllLanes, fall, kRows - 1);
  }

  static __device__ __forceinline__ int own_row(int i) { return threadIdx.x % 4 * 2 + i % 2 + i / 2 * 8; }

  // What is left of own row i's step where the running sum has reached `fall`.
  __device__ __forceinline__ float weight(int i, float fall) const {
    return __expf(fall - own_falls[i]) * own_steps[i];
  }

  float own_falls[4];
  float own_steps[4];
  float query_falls[2];  // Of rows g and g + 8.
  float last_fall;
};

// `kAlone`: the block has a multiprocessor nearly to itself. That changes no result.
template <int kKeySize, bool kAlone>
class ChunkWalker {
 public:
  __device__ __forceinline__ ChunkWalker(const StateSpaceArguments& op, const BatchTokens& batch,
                                         const BatchSequence& sequence, std::byte* ring)
      : op_(op),
        constants_(op, blockIdx.x),
        ring_(ring),
        before_(sequence.first_position > 0 ? op.state.find(batch, sequence.old_state, blockIdx.x) : nullptr),
        after_(op.state.find(batch, sequence.new_state, blockIdx.x)),
        begin_(sequence.first_position % kRows),
        end_(begin_ + sequence.token_count),
        kept_end_(end_ - sequence.draft_tokens),
        first_token_(sequence.first_token - begin_),
        key_column_(blockIdx.x / op.group_heads * kKeySize),
        copied_row_(threadIdx.x / team()),
        copied_column_(threadIdx.x % team() * kChunk) {}

  __device__ __forceinline__ void walk() {
    if (before_ != nullptr) prefetch_state();
    wait_for_inputs();
    load_matrix();
#pragma unroll
    for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage, stage * kRows, stage == 0);
    uint32_t on_its_way = read_step(kRows, false);
    RowStep steps(op_, constants_, half_of(read_step(0, true), 0));
    if (kept_end_ < kRows && after_ != before_) save_matrix();

    int stage = 0;
    int free_stage = kStages - 1;
#pragma unroll 1
    for (int first = 0; first < end_; first += kRows) {
      const float next_input = half_of(on_its_way, 0);
      on_its_way = read_step(first + 2 * kRows, false);
      await_copies<kStages - 2>();
      fetch(free_stage, first + (kStages - 1) * kRows, false);

      // A lone warp has only its own instructions to hide their latency with. So from here to the saving there is no
      // branch, and the next chunk's steps are worked out meanwhile. Only the last chunk can be incomplete.
      const Decays decays(steps);
      const RowStep next_steps(op_, constants_, next_input);
      uint32_t values[4];
      load_own(values_at(stage), values);
      write_outputs(stage, first, decays, values);
      if (kAlone || first + kRows <= end_) fold(stage, decays, values);
      if (first + kRows == kept_end_ / kRows * kRows) save_matrix();
      if (first == kept_end_ / kRows * kRows) save_rows(stage, first, narrow_one<kType>(steps.input));
      steps = next_steps;
      free_stage = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
  }

 private:
  static constexpr int kKeyRowBytes = row_bytes(kKeySize);
  static constexpr int kTiles = kKeySize / 8;

  static __device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }
  static __device__ __forceinline__ int warp() { return threadIdx.x / kWarp; }
  // The threads that copy a row. Each takes 16 bytes of its value.
  __device__ __forceinline__ int team() const { return op_.value_size / kChunk; }

  // Offsets in the ring.
  __device__ __forceinline__ int queries_at(int stage) const { return stage * stage_bytes(kKeySize, op_.value_size); }
  __device__ __forceinline__ int keys_at(int stage) const { return queries_at(stage) + kRows * kKeyRowBytes; }
  __device__ __forceinline__ int values_at(int stage) const { return keys_at(stage) + kRows * kKeyRowBytes; }
  __device__ __forceinline__ int gates_at(int stage) const {
    return values_at(stage) + kRows * row_bytes(op_.value_size);
  }
  __device__ __forceinline__ int copied_key() const { return copied_row_ * kKeyRowBytes; }
  __device__ __forceinline__ int copied_value() const {
    return copied_row_ * row_bytes(op_.value_size) + 2 * copied_column_;
  }

  // The unfinished chunk in a piece of state.
  __device__ __forceinline__ uint16_t* saved_key(float* piece, int row) const {
    return reinterpret_cast<uint16_t*>(piece + kKeySize * op_.value_size) + row * kKeySize;
  }
  __device__ __forceinline__ uint16_t* saved_value(float* piece, int row) const {
    return saved_key(piece, kRows) + row * op_.value_size;
  }
  __device__ __forceinline__ uint16_t* saved_steps(float* piece) const { return saved_value(piece, kRows); }

  static __device__ __forceinline__ float4* own_sums(float* piece) {
    return reinterpret_cast<float4*>(piece) + warp() * kTiles * kWarp + lane();
  }

  __device__ __forceinline__ void prefetch_state() const {
    const auto* end = reinterpret_cast<const float*>(saved_steps(before_));
    for (const float* line = before_ + threadIdx.x * kWarp; line <= end; line += blockDim.x * kWarp)
      prefetch_to_l2(line);
  }

  __device__ __forceinline__ void load_matrix() {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float4 four = before_ == nullptr ? float4{} : own_sums(before_)[tile * kWarp];
      matrix_[tile][0] = four.x;
      matrix_[tile][1] = four.y;
      matrix_[tile][2] = four.z;
      matrix_[tile][3] = four.w;
    }
  }

  __device__ __forceinline__ void save_matrix() const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      own_sums(after_)[tile * kWarp] = {matrix_[tile][0], matrix_[tile][1], matrix_[tile][2], matrix_[tile][3]};
    }
  }

  // `first` is a chunk's first row. Here and below, rows count from the start of the first chunk, which alone can have
  // saved ones. Rows past the end repeat the last. It is one load into a whole register, since any instruction that
  // then merged or converted it would wait for memory.
  __device__ __forceinline__ uint32_t read_step(int first, bool is_first) const {
    const int row = min(first + lane() % kRows, end_ - 1);
    const uint16_t* from = &element<kType>(op_.step, first_token_ + max(row, begin_), blockIdx.x);
    if (is_first && row < begin_) from = saved_steps(before_) + row;
    uint32_t bits;
    asm volatile("ld.global.u16 %0, [%1];" : "=r"(bits) : "l"(from) : "memory");
    return bits;
  }

  // What a row lacks is zero. This ends the stage's group of copies.
  __device__ __forceinline__ void fetch(int stage, int first, bool is_first) const {
    if (first < end_) {
      const int row = first + copied_row_;
      const bool is_saved = is_first && row < begin_;
      const int bytes = row < end_ ? 16 : 0;
      const int new_bytes = is_saved ? 0 : bytes;
      const int token = first_token_ + min(max(row, begin_), end_ - 1);
      const int value_column = blockIdx.x * op_.value_size;
      const uint16_t* query = &element<kType>(op_.query, token, key_column_);
      const uint16_t* key = is_saved ? saved_key(before_, row) : &element<kType>(op_.key, token, key_column_);
      const uint16_t* value = is_saved ? saved_value(before_, row) : &element<kType>(op_.value, token, value_column);
      const uint16_t* gate = &element<kType>(op_.gate, token, value_column);
      const uint32_t ring = shared_address(ring_);
#pragma unroll 1
      for (int column = copied_column_; column < kKeySize; column += op_.value_size) {
        start_copy(ring + queries_at(stage) + copied_key() + 2 * column, query + column, new_bytes);
        start_copy(ring + keys_at(stage) + copied_key() + 2 * column, key + column, bytes);
      }
      start_copy(ring + values_at(stage) + copied_value(), value + copied_column_, bytes);
      start_copy(ring + gates_at(stage) + copied_value(), gate + copied_column_, new_bytes);
    }
    end_copy_group();
  }

  // The old state may be in the same place, but every thread read its rows before the first chunk's barrier.
  __device__ __forceinline__ void save_rows(int stage, int first, uint16_t step) const {
    const auto is_wanted = [&](int row) {
      return first + row < kept_end_ && (after_ != before_ || first + row >= begin_);
    };
    if (threadIdx.x < kRows && is_wanted(threadIdx.x)) saved_steps(after_)[threadIdx.x] = step;
    if (!is_wanted(copied_row_)) return;
    const auto copy = [&](uint16_t* to, int from) {
      *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(ring_ + from);
    };
#pragma unroll 1
    for (int column = copied_column_; column < kKeySize; column += op_.value_size) {
      copy(saved_key(after_, copied_row_) + column, keys_at(stage) + copied_key() + 2 * column);
    }
    copy(saved_value(after_, copied_row_) + copied_column_, values_at(stage) + copied_value());
  }

  // The warp's 16 columns of the values or gates, as mma's left operand. For lane 4g + c, word i has column
  // g + i % 2 * 8, at own rows i / 2 * 2 and the next.
  __device__ __forceinline__ void load_own(int at, uint32_t (&words)[4]) const {
    const int row = lane() % 8 + lane() / 16 * 8;
    const int column = warp() * 16 + lane() / 8 % 2 * 8;
    load_matrices<true>(shared_address(ring_) + at + row * row_bytes(op_.value_size) + 2 * column, words);
  }

  // Columns 16 * step and on of the keys, as mma's right operands. Words 0 and 1 are of the first 8 rows.
  __device__ __forceinline__ void load_key_octets(int stage, int step, uint32_t (&words)[4]) const {
    const int row = lane() % 8 + lane() / 16 * 8;
    load_matrices<false>(shared_address(ring_) + keys_at(stage) + row * kKeyRowBytes + lane() / 8 % 2 * 16 + step * 32,
                         words);
  }

  // Columns 16 * step and on of the queries or keys. Word i is of rows i % 2 * 8 and on, and columns i / 2 * 8 and on.
  template <bool kTransposed>
  __device__ __forceinline__ void load_keys(int at, int step, uint32_t (&words)[4]) const {
    load_matrices<kTransposed>(shared_address(ring_) + at + lane() % 16 * kKeyRowBytes + lane() / 16 * 16 + step * 32,
                               words);
  }

  __device__ __forceinline__ void write_outputs(int stage, int first, const Decays& decays,
                                                const uint32_t (&values)[4]) const {
    float sums[2][4] = {};    // For each 8 rows. They are laid out as the values are.
    float scores[2][4] = {};  // For each 8 keys: those of query g with own rows, and then those of query g + 8.
#pragma unroll
    for (int step = 0; step < kTiles / 2; ++step) {
      uint32_t queries[4];
      uint32_t keys[4];
      load_keys<false>(queries_at(stage), step, queries);
      load_key_octets(stage, step, keys);
      const float* low = matrix_[2 * step];
      const float* high = matrix_[2 * step + 1];
      const uint4 matrix{pair_of(low[0], low[1]), pair_of(low[2], low[3]), pair_of(high[0], high[1]),
                         pair_of(high[2], high[3])};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        mma<kType>(sums[half], matrix, queries[half], queries[half + 2]);
        mma<kType>(scores[half], {queries[0], queries[1], queries[2], queries[3]}, keys[2 * half], keys[2 * half + 1]);
      }
    }

    uint32_t gates[4];
    load_own(gates_at(stage), gates);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = half * 8 + lane() / 4;
      const auto share = [&](int i) {
        const float weighted = scores[i / 2][half * 2 + i % 2] * decays.weight(i, decays.query_falls[half]);
        return Decays::own_row(i) <= row ? weighted : 0.0F;
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[half][i] *= __expf(decays.own_falls[half * 2 + i % 2]);
      mma<kType>(sums[half], {values[0], values[1], values[2], values[3]}, pair_of(share(0), share(1)),
                 half == 0 ? 0 : pair_of(share(2), share(3)));

      const bool is_new = first + row >= begin_ && first + row < end_;
      uint16_t* out = &element<kType>(op_.out, first_token_ + min(max(first + row, begin_), end_ - 1),
                                      blockIdx.x * op_.value_size + warp() * 16 + lane() % 4 * 2);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const auto result = [&](int i) {
          const float gate = half_of(gates[half * 2 + side], i);
          return fmaf(constants_.skip, half_of(values[half * 2 + side], i), sums[half][side * 2 + i]) *
                 times_sigmoid(gate, gate);
        };
        store_if(is_new, out + side * 8, transposed(pair_of(result(0), result(1))));
      }
    }
  }

  // The products start from zero, since tensor cores truncate their sums, and S would drift over a long sequence.
  __device__ __forceinline__ void fold(int stage, const Decays& decays, const uint32_t (&values)[4]) {
    const auto weighted = [&](int word) {
      return pair_of(half_of(values[word], 0) * decays.weight(word / 2 * 2, decays.last_fall),
                     half_of(values[word], 1) * decays.weight(word / 2 * 2 + 1, decays.last_fall));
    };
    const uint4 left{weighted(0), weighted(1), weighted(2), weighted(3)};
    const float kept = expf(decays.last_fall);
#pragma unroll
    for (int step = 0; step < kTiles / 2; ++step) {
      uint32_t keys[4];
      load_keys<true>(keys_at(stage), step, keys);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float added[4] = {};
        mma<kType>(added, left, keys[2 * half], keys[2 * half + 1]);
#pragma unroll
        for (int i = 0; i < 4; ++i) matrix_[2 * step + half][i] = fmaf(kept, matrix_[2 * step + half][i], added[i]);
      }
    }
  }

  const StateSpaceArguments& op_;
  StateSpaceHead constants_;
  std::byte* ring_;
  float* before_;  // Null at the sequence's start.
  float* after_;
  int begin_;  // The rows before it are in the old state.
  int end_;
  int kept_end_;     // The rows from it on are drafts.
  int first_token_;  // Row 0's place in the batch, if it had one.
  int key_column_;
  int copied_row_;
  int copied_column_;
  float matrix_[kTiles][4];
};

template <int kKeySize, bool kAlone>
__global__ void __launch_bounds__(2 * kMaxChunkedValueSize, kAlone || kKeySize > 128 ? 1 : 2)
    chunked_state_space(const __grid_constant__ StateSpaceArguments op, const __grid_constant__ BatchTokens batch) {
  extern __shared__ __align__(16) std::byte chunk_ring[];
  allow_next_kernel();
  const BatchSequence sequence = batch.sequences[blockIdx.y];
  if (sequence.token_count == 0) return wait_for_inputs();
  ChunkWalker<kKeySize, kAlone>(op, batch, sequence, chunk_ring).walk();
}

}  // namespace

void launch_chunked_state_space(const ForwardPass& pass, const StateSpaceArguments& arguments) {
  const LaunchShape shape{dim3(arguments.heads, pass.sequences), dim3(2 * arguments.value_size),
                          static_cast<size_t>(kStages * stage_bytes(arguments.key_size, arguments.value_size))};
  constexpr int kFewBlocks = 256;
  // A decode step has one chunk, and would fold it for nothing.
  const bool is_alone = arguments.heads * pass.sequences <= kFewBlocks && pass.tokens > pass.sequences;
  const auto narrow = is_alone ? chunked_state_space<128, true> : chunked_state_space<128, false>;
  const auto kernel = arguments.key_size == 128 ? narrow : chunked_state_space<256, false>;
  // So that the product after it can start beside it, and fetch its weights.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "raising a kernel's shared memory");
  launch(pass.queue, kernel, shape, arguments, pass.batch);
}

}  // namespace quire::cuda
