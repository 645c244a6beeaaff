#include "backend/cuda/activation.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/recurrent/chunked.h"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/tensor_core.cuh"

// With S the matrix before a chunk, q and k normalised, and d(i, j) the decay after token j up to and with token i,
//
//   change_i = beta_i (v_i - d(i, -1) S'k_i - the sum over j < i of d(i, j) (k_i . k_j) change_j)
//   out_i    = d(i, -1) S'q_i + the sum over j <= i of d(i, j) (q_i . k_j) change_j
//   next S   = d(15, -1) S + the sum over j of d(15, j) k_j change_j'
//
// Later tokens enter a token's sums only as exact zeros. So a step that ends inside a chunk keeps the chunk's inputs,
// and the next computes the whole chunk again, which gives the bits of one long step.
//
// A block takes a run of chunks at a time. Each warp prepares one: all that does not depend on S. Then each takes 16
// columns of S through them all. It holds them transposed, as mma's sums, which once rounded are its left operand.
namespace quire::cuda {
namespace {

constexpr DType kType = DType::bf16;
constexpr int kTokens = kDeltaChunkTokens;
constexpr int kWarps = kChunkedColumns / 16;
constexpr int kThreads = kWarps * kWarp;
constexpr int kSteps = kChunkedKeySize / 16;
constexpr float kLeastLogDecay = -100;  // Nothing outlasts it, and sums of it stay finite.

__device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int warp() { return threadIdx.x / kWarp; }

__device__ __forceinline__ uint32_t round_pair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Sums of 16 rows and 16 columns, as two of mma's results side by side.
struct Square {
  float at[2][4] = {};

  static __device__ __forceinline__ int row(int i) { return lane() / 4 + i % 4 / 2 * 8; }
  static __device__ __forceinline__ int column(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }
  // Which of the lane's two rows, and of its four columns.
  static constexpr int own_row(int i) { return i % 4 / 2; }
  static constexpr int own_column(int i) { return i / 4 * 2 + i % 2; }
  __device__ __forceinline__ float& operator[](int i) { return at[i / 4][i % 4]; }
  __device__ __forceinline__ float operator[](int i) const { return at[i / 4][i % 4]; }

  // Adds left * transpose(right). Both are in the layout of a left operand.
  __device__ __forceinline__ void add_product(uint4 left, uint4 right) {
    mma<kType>(at[0], left, right.x, right.z);
    mma<kType>(at[1], left, right.y, right.w);
  }

  __device__ __forceinline__ uint4 operand() const {
    return {round_pair(at[0][0], at[0][1]), round_pair(at[0][2], at[0][3]), round_pair(at[1][0], at[1][1]),
            round_pair(at[1][2], at[1][3])};
  }
};

// A run's rows in shared memory, with their cells of 16 bytes swizzled so that no eight rows of one share a bank.
template <int kRunTokens, int kColumns>
struct Rows {
  static constexpr int kCells = kColumns / kChunk;
  uint4 cells[kRunTokens][kCells];

  __device__ __forceinline__ const uint4& cell(int row, int index) const { return cells[row][index ^ row % 8]; }

  // A chunk's `step`th 16 columns as a left operand, or their transpose.
  template <bool kTransposed>
  __device__ __forceinline__ uint4 operand(int chunk, int step) const {
    uint32_t words[4];
    load_matrices<kTransposed>(shared_address(&cell(lane() % 16, 2 * step + lane() / 16) + chunk * kTokens * kCells),
                               words);
    return kTransposed ? uint4{words[0], words[2], words[1], words[3]} : uint4{words[0], words[1], words[2], words[3]};
  }

  // Calls visit(row, index) for this thread's cells of the first `rows`.
  static __device__ __forceinline__ void for_each_cell(int rows, auto visit) {
#pragma unroll 2
    for (int row = threadIdx.x / kCells; row < rows; row += kThreads / kCells) visit(row, threadIdx.x % kCells);
  }
};

// A token's bits, in a register each, since packing them would wait for their loads.
struct Gates {
  uint32_t decay;
  uint32_t beta;
};

// The inputs are multiplied as they are, so their norms are in these.
struct alignas(16) TokenFactors {
  float value;     // Of v in the change.
  float recalled;  // Of S'k in the change.
  float read;      // Of S'q in the output.
  float written;   // Of the change in the next S.
};

struct alignas(16) TokenScales {
  float log_decay;  // From the chunk's start.
  float key;
  float query;
  float beta;
};

struct PreparedChunk {
  TokenFactors factors[kTokens];
  uint4 mixer[kWarp];                                 // An operand: each change's part in each output.
  alignas(16) uint16_t solver[kTokens][kTokens + 8];  // The inverse of the changes' triangular system, padded.
  float decay;

  // Only while it is prepared.
  float squares[2][kTokens];
  TokenScales scales[kTokens];
  alignas(16) float system[kTokens][kTokens + 4];
};

// A run's length changes no result. Short ones leave room for more blocks, and for the next kernel's.
template <int kRunChunks>
class ChunkedBlock {
 public:
  static constexpr int kRunTokens = kRunChunks * kTokens;

  struct RunInputs {
    Rows<kRunTokens, kChunkedKeySize> queries;
    Rows<kRunTokens, kChunkedKeySize> keys;
    Rows<kRunTokens, kChunkedColumns> values;
  };

  struct Shared {
    RunInputs runs[2];
    PreparedChunk chunks[kRunChunks];
  };

  __device__ __forceinline__ ChunkedBlock(const DeltaArguments& op, const BatchTokens& batch,
                                          const BatchSequence& sequence, Shared& shared)
      : op_(op),
        shared_(shared),
        head_(blockIdx.x / parts()),
        key_column_(head_ / (op.value_heads / op.key_heads) * kChunkedKeySize),
        first_(sequence.first_position),
        end_(first_ + sequence.token_count),
        kept_end_(end_ - sequence.draft_tokens),
        row_shift_(sequence.first_token - first_),
        rate_(op.rates[head_]),
        bias_(op.decay_bias == nullptr ? 0.0F : op.decay_bias[head_]),
        before_(first_ > 0 ? state_at(batch, sequence.old_state) : nullptr),
        after_(state_at(batch, sequence.new_state)) {}

  __device__ __forceinline__ void walk() {
    const int start = first_ / kTokens * kTokens;
    // The matrix, if there is one yet, and what follows it.
    const int first_byte = start > 0 ? 0 : sizeof(ChunkedState::matrix);
    for (int at = first_byte + threadIdx.x * 128; first_ > 0 && at < sizeof(ChunkedState); at += kThreads * 128) {
      prefetch_to_l2(reinterpret_cast<const std::byte*>(before_) + at);
    }
    wait_for_inputs();
    Gates next_gates = fetch(start, shared_.runs[0]);
    if (start > 0) load_matrix();
    const int kept_start = kept_end_ / kTokens * kTokens;
    if (kept_start == start && start > 0 && before_ != after_) store_matrix();

#pragma unroll 1
    for (int position = start, side = 0; position < end_; position += kRunTokens, side ^= 1) {
      const RunInputs& run = shared_.runs[side];
      const Gates gates = next_gates;
      await_copies<0>();
      if (position + kRunTokens < end_) next_gates = fetch(position + kRunTokens, shared_.runs[side ^ 1]);
      if (warp() < kRunChunks && position + warp() * kTokens < end_) prepare(run, gates);
      __syncthreads();
      if (kept_start >= position && kept_start < position + kRunTokens) keep_inputs(run, kept_start - position, gates);
#pragma unroll 1
      for (int chunk = 0, at = position; chunk < kRunChunks && at < end_; ++chunk, at += kTokens) {
        advance(run, chunk, at);
        if (at + kTokens == kept_start) store_matrix();
      }
    }
  }

 private:
  __device__ __forceinline__ int parts() const { return op_.value_size / kChunkedColumns; }
  static __device__ __forceinline__ int value_column() { return blockIdx.x * kChunkedColumns; }

  __device__ __forceinline__ ChunkedState* state_at(const BatchTokens& batch, int state) const {
    return reinterpret_cast<ChunkedState*>(op_.state.find(batch, state, head_)) + blockIdx.x % parts();
  }

  __device__ __forceinline__ uint16_t& number(const Matrix& matrix, int position, int column) const {
    return element<kType>(matrix, position + row_shift_, column);
  }

  __device__ __forceinline__ void load_matrix() {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const float4 four = reinterpret_cast<const float4*>(before_->matrix)[i * kThreads + threadIdx.x];
      memcpy(matrix_[i / 2].at[i % 2], &four, sizeof four);
    }
  }

  __device__ __forceinline__ void store_matrix() const {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const float* four = matrix_[i / 2].at[i % 2];
      reinterpret_cast<float4*>(after_->matrix)[i * kThreads + threadIdx.x] = {four[0], four[1], four[2], four[3]};
    }
  }

  // Tokens before the step's come from `kept`, or are zeros if it is null. So are those after the step's.
  template <int kColumns>
  __device__ __forceinline__ void fetch_rows(int position, const Matrix& matrix, int column,
                                             const uint16_t (*kept)[kColumns],
                                             const Rows<kRunTokens, kColumns>& to) const {
    const int rows = min((end_ - position + kTokens - 1) / kTokens * kTokens, kRunTokens);
    if (position >= first_ && position + kRunTokens <= end_) {
      constexpr int kCells = Rows<kRunTokens, kColumns>::kCells;
      const int row = threadIdx.x / kCells;
      const uint16_t* from = &number(matrix, position + row, column + threadIdx.x % kCells * kChunk);
      const uint32_t first = shared_address(&to.cell(row, threadIdx.x % kCells));
#pragma unroll
      for (int ahead = 0; ahead < kRunTokens; ahead += kThreads / kCells) {
        start_copy(first + ahead * kColumns * 2, from + ahead * matrix.stride, 16);
      }
      return;
    }
    to.for_each_cell(rows, [&](int row, int index) {
      const bool is_kept = position + row < first_ && kept != nullptr;
      const int own = min(max(position + row, first_), end_ - 1);
      const uint16_t* from = is_kept ? kept[row] : &number(matrix, own, column);
      start_copy(shared_address(&to.cell(row, index)), from + index * kChunk,
                 is_kept || own == position + row ? 16 : 0);
    });
  }

  // Also gives the gates of the token that this lane will prepare.
  __device__ __forceinline__ Gates fetch(int position, const RunInputs& to) const {
    const bool has_past = position < first_;
    fetch_rows<kChunkedKeySize>(position, op_.query, key_column_, nullptr, to.queries);
    fetch_rows<kChunkedKeySize>(position, op_.key, key_column_, has_past ? before_->keys : nullptr, to.keys);
    fetch_rows<kChunkedColumns>(position, op_.value, value_column(), has_past ? before_->values : nullptr, to.values);
    end_copy_group();
    const int own = position + warp() * kTokens + lane() % kTokens;
    const auto load = [&](const Matrix& matrix, const uint16_t* kept) -> uint32_t {
      return *(own < first_ ? kept + own % kTokens : &number(matrix, min(own, end_ - 1), head_));
    };
    return {load(op_.decay, has_past ? before_->decays : nullptr), load(op_.beta, has_past ? before_->betas : nullptr)};
  }

  // Saves those of the unfinished chunk, which starts at the run's `first_row`.
  __device__ __forceinline__ void keep_inputs(const RunInputs& run, int first_row, Gates gates) const {
    const int count = kept_end_ % kTokens;
    run.keys.for_each_cell(count, [&](int row, int index) {
      reinterpret_cast<uint4*>(after_->keys[row])[index] = run.keys.cell(first_row + row, index);
    });
    run.values.for_each_cell(count, [&](int row, int index) {
      reinterpret_cast<uint4*>(after_->values[row])[index] = run.values.cell(first_row + row, index);
    });
    if (warp() * kTokens != first_row || lane() >= count) return;
    after_->decays[lane()] = gates.decay;
    after_->betas[lane()] = gates.beta;
  }

  // The sum of the logarithms of the decays up to this lane's token.
  __device__ __forceinline__ float log_decay_so_far(Gates gates) const {
    float sum = -rate_ * softplus(widen_one<kType>(gates.decay) + bias_);
    sum = sum < kLeastLogDecay ? kLeastLogDecay : sum;
#pragma unroll
    for (int distance = 1; distance < kTokens; distance *= 2) {
      const float earlier = __shfl_up_sync(kAllLanes, sum, distance, kTokens);
      if (lane() % kTokens >= distance) sum += earlier;
    }
    return sum;
  }

  __device__ __forceinline__ void prepare(const RunInputs& run, Gates gates) const {
    PreparedChunk& chunk = shared_.chunks[warp()];
    Square key_key;
    Square query_key;
    Square query_query;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 keys = run.keys.template operand<false>(warp(), step);
      const uint4 queries = run.queries.template operand<false>(warp(), step);
      key_key.add_product(keys, keys);
      query_key.add_product(queries, keys);
      query_query.add_product(queries, queries);
    }
    const float log_decay = log_decay_so_far(gates);
    const float whole = __shfl_sync(kAllLanes, log_decay, kTokens - 1);
    const float beta = sigmoid(widen_one<kType>(gates.beta));
#pragma unroll
    for (const int i : {0, 1, 6, 7}) {
      if (Square::row(i) != Square::column(i)) continue;
      chunk.squares[0][Square::row(i)] = key_key[i];
      chunk.squares[1][Square::row(i)] = query_query[i];
    }
    __syncwarp();
    if (lane() < kTokens) {
      const float key = rsqrtf(chunk.squares[0][lane()] + 1e-6F);
      const float query = rsqrtf((chunk.squares[1][lane()] + 1e-6F) * kChunkedKeySize);
      const float decay = __expf(log_decay);
      chunk.scales[lane()] = {log_decay, key, query, beta};
      chunk.factors[lane()] = {beta, -beta * decay * key, decay * query, __expf(whole - log_decay) * key};
      if (lane() == kTokens - 1) chunk.decay = decay;
    }
    __syncwarp();

    Square mixer;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i == 4 || i == 5) continue;  // Wholly above the diagonal.
      const TokenScales later = chunk.scales[Square::row(i)];
      const TokenScales earlier = chunk.scales[Square::column(i)];
      const float factor = __expf(later.log_decay - earlier.log_decay) * earlier.key;
      mixer[i] = Square::column(i) <= Square::row(i) ? query_key[i] * later.query * factor : 0.0F;
      chunk.system[Square::row(i)][Square::column(i)] = key_key[i] * later.key * factor * later.beta;
    }
    chunk.mixer[lane()] = mixer.operand();
    __syncwarp();
    solve(chunk);
  }

  // Each lane finds one column of the inverse. Only what is below the system's diagonal is used.
  static __device__ __forceinline__ void solve(PreparedChunk& chunk) {
    float column[kTokens];
#pragma unroll
    for (int row = 0; row < kTokens; ++row) {
      column[row] = row == lane() ? 1.0F : 0.0F;
#pragma unroll
      for (int first = 0; first < row; first += 4) {
        const float4 four = *reinterpret_cast<const float4*>(&chunk.system[row][first]);
        const float terms[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i < row) column[row] = fmaf(-terms[i], column[first + i], column[row]);
        }
      }
    }
    if (lane() >= kTokens) return;
#pragma unroll
    for (int row = 0; row < kTokens; ++row) chunk.solver[row][lane()] = narrow_one<kType>(column[row]);
  }

  // Every Square here has a row for each of the warp's columns of the values, and a column for each token.
  __device__ __forceinline__ void advance(const RunInputs& run, int index, int position) {
    const PreparedChunk& chunk = shared_.chunks[index];
    Square recalled;
    Square out;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 matrix = matrix_[step].operand();
      recalled.add_product(matrix, run.keys.template operand<false>(index, step));
      out.add_product(matrix, run.queries.template operand<false>(index, step));
    }
    TokenFactors factors[4];
#pragma unroll
    for (const int i : {0, 1, 4, 5}) factors[Square::own_column(i)] = chunk.factors[Square::column(i)];
    const uint4 values = run.values.template operand<true>(index, warp());
    const uint32_t pairs[] = {values.x, values.y, values.z, values.w};
    uint32_t solver[4];
    load_matrices<false>(shared_address(&chunk.solver[lane() % 16][lane() / 16 * 8]), solver);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const TokenFactors& token = factors[Square::own_column(i)];
      const float value = widen_one<kType>(static_cast<uint16_t>(pairs[i / 2] >> i % 2 * 16));
      recalled[i] = fmaf(recalled[i], token.recalled, value * token.value);
      out[i] *= token.read;
    }
    Square changes;
    changes.add_product(recalled.operand(), {solver[0], solver[1], solver[2], solver[3]});
    out.add_product(changes.operand(), chunk.mixer[lane()]);

#pragma unroll
    for (int i = 0; i < 8; ++i) changes[i] *= factors[Square::own_column(i)].written;
    const uint4 written = changes.operand();
    const float decay = chunk.decay;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < 8; ++i) matrix_[step][i] *= decay;
      matrix_[step].add_product(written, run.keys.template operand<true>(index, step));
    }
    write(out, position);
  }

  __device__ __forceinline__ void write(const Square& out, int position) const {
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      // Adding zero makes a zero positive, whatever later tokens were multiplied into it.
      uint32_t pair = round_pair(out[i] + 0.0F, out[i + 1] + 0.0F);
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
      const int own = position + i / 4 * 8 + lane() / 4;
      const int column = value_column() + warp() * 16 + Square::own_row(i) * 8 + lane() % 4 * 2;
      if (own >= first_ && own < end_) *reinterpret_cast<uint32_t*>(&number(op_.out, own, column)) = pair;
    }
  }

  const DeltaArguments& op_;
  Shared& shared_;
  int head_;
  int key_column_;
  int first_;  // A position, as are the next two.
  int end_;
  int kept_end_;
  int row_shift_;  // From a position to its row of the batch.
  float rate_;
  float bias_;
  const ChunkedState* before_;
  ChunkedState* after_;
  Square matrix_[kSteps];
};

template <int kRunChunks>
__global__ void __launch_bounds__(kThreads, kRunChunks == 1 ? 3 : 2)
    chunked_delta_rule(const __grid_constant__ DeltaArguments op, const __grid_constant__ BatchTokens batch) {
  extern __shared__ uint4 memory[];
  allow_next_kernel();
  const BatchSequence sequence = batch.sequences[blockIdx.y];
  if (sequence.token_count == 0) return wait_for_inputs();
  using Block = ChunkedBlock<kRunChunks>;
  Block(op, batch, sequence, *reinterpret_cast<typename Block::Shared*>(memory)).walk();
}

template <int kRunChunks>
void launch_in_runs(const ForwardPass& pass, const DeltaArguments& arguments) {
  constexpr size_t kBytes = sizeof(typename ChunkedBlock<kRunChunks>::Shared);
  static_assert(kBytes <= 99 * 1024, "the least shared memory of any card from sm_80 on");
  const dim3 grid(arguments.out.width / kChunkedColumns, pass.sequences);
  launch(pass.queue, chunked_delta_rule<kRunChunks>, {grid, kThreads, kBytes}, arguments, pass.batch);
}

}  // namespace

void launch_chunked_delta_rule(const ForwardPass& pass, const DeltaArguments& arguments) {
  const bool decodes = pass.tokens <= 4 * pass.sequences;
  decodes ? launch_in_runs<1>(pass, arguments) : launch_in_runs<kWarps>(pass, arguments);
}

}  // namespace quire::cuda
