#include "backend/cuda/activation.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/recurrent/recurrent.h"
#include "backend/cuda/reduce.cuh"

// The columns of a head's state do not affect one another. A block keeps 64 of them in registers, for one sequence,
// and walks its tokens one by one. Lane 4r + g of warp w has columns 16w + 4g to 16w + 4g + 3, and rows 4r to 4r + 3 of
// every 32. All that does not depend on the state is done beforehand, for a run of tokens at once.
namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kTeam = 8;  // The lanes that prepare a token, and also those that share a column.
constexpr int kOwnColumns = 4;
constexpr int kColumns = kThreads / kTeam * kOwnColumns;
constexpr int kBand = 4 * kTeam;

template <int kKeySize, bool kRowDecay>
struct Run {
  static constexpr int kTokens = kKeySize <= 128 ? kThreads / kTeam : kThreads / kTeam / 2;

  alignas(16) float queries[kTokens][kKeySize];
  alignas(16) float keys[kTokens][kKeySize];
  alignas(16) float decays[kTokens][kRowDecay ? kKeySize : 1];
  alignas(16) float values[kTokens][kColumns];
  alignas(16) float outs[kTokens][kColumns];
  float betas[kTokens];
};

__device__ __forceinline__ float sum_over_rows(float sum) {
#pragma unroll
  for (int distance = kWarp / kTeam; distance < kWarp; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  return sum;
}

__device__ __forceinline__ void load_four(const float* from, float* to) {
  const float4 four = *reinterpret_cast<const float4*>(from);
  to[0] = four.x;
  to[1] = four.y;
  to[2] = four.z;
  to[3] = four.w;
}

__device__ __forceinline__ void store_four(float* to, const float* from) {
  *reinterpret_cast<float4*>(to) = {from[0], from[1], from[2], from[3]};
}

template <DType kType, int kKeySize, bool kRowDecay>
class DeltaBlock {
 public:
  using Tokens = Run<kKeySize, kRowDecay>;

  __device__ __forceinline__ DeltaBlock(const DeltaArguments& op, Tokens& run)
      : op_(op),
        run_(run),
        head_(blockIdx.x / column_blocks(op)),
        first_column_(blockIdx.x % column_blocks(op) * kColumns) {}

  static constexpr int column_blocks(const DeltaArguments& op) { return (op.value_size + kColumns - 1) / kColumns; }

  __device__ __forceinline__ void walk(const BatchTokens& batch, const BatchSequence& sequence) {
    const bool has_past = sequence.first_position > 0;
    const float* before = has_past ? op_.state.find(batch, sequence.old_state, head_) : nullptr;
    float* after = op_.state.find(batch, sequence.new_state, head_);
    if (has_past) for_each_row([&](int at, float*) { prefetch_to_l2(before + at); });
    wait_for_inputs();
    if (has_past) load_state(before);

    const int end = sequence.first_token + sequence.token_count;
    const int kept_end = end - sequence.draft_tokens;
    for (int first = sequence.first_token; first < end;) {
      const int count = min((first < kept_end ? kept_end : end) - first, Tokens::kTokens);
      if (threadIdx.x / kWarp * (kWarp / kTeam) < count) prepare(min(first + own_token(), end - 1));
      if (first + Tokens::kTokens + own_token() < end) prefetch(first + Tokens::kTokens + own_token());
      __syncthreads();
      for (int token = 0; token < count; ++token) advance(token);
      __syncthreads();
      if (own_token() < count) write(first + own_token());
      first += count;
      if (first == kept_end) store_state(after);
    }
  }

 private:
  static constexpr int kOwnRows = kKeySize / kTeam;
  static constexpr int kOwnChunks = kOwnRows / kChunk;

  // While preparing and writing.
  static __device__ __forceinline__ int own_token() { return threadIdx.x / kTeam; }
  static __device__ __forceinline__ int chunk_column(int chunk) {
    return (chunk * kTeam + threadIdx.x % kTeam) * kChunk;
  }
  // While advancing.
  static __device__ __forceinline__ int own_column() {
    return (threadIdx.x / kWarp * 4 + threadIdx.x % 4) * kOwnColumns;
  }
  static __device__ __forceinline__ int own_row(int i) { return i / 4 * kBand + threadIdx.x % kWarp / 4 * 4 + i % 4; }

  __device__ __forceinline__ Matrix key_run(const Matrix& matrix) const {
    return run_of(matrix, head_ / (op_.value_heads / op_.key_heads), op_.key_size, op_.key_size);
  }
  __device__ __forceinline__ Matrix value_run(const Matrix& matrix) const {
    return run_of(matrix, head_, op_.value_size, op_.value_size);
  }
  __device__ __forceinline__ Matrix decay_run() const { return run_of(op_.decay, head_, op_.key_size, op_.key_size); }

  // Calls visit(index in the piece, this thread's numbers) for those of its rows that exist.
  __device__ __forceinline__ void for_each_row(auto visit) {
    if (first_column_ + own_column() >= op_.value_size) return;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      if (own_row(i) < op_.key_size) visit(own_row(i) * op_.value_size + first_column_ + own_column(), state_[i]);
    }
  }

  __device__ __forceinline__ void for_each_number(auto visit) {
    for_each_row([&](int at, float* numbers) {
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c) {
        if (first_column_ + own_column() + c < op_.value_size) visit(at + c, numbers[c]);
      }
    });
  }

  __device__ __forceinline__ void load_state(const float* from) {
    if (op_.value_size % 4 == 0) return for_each_row([&](int at, float* numbers) { load_four(from + at, numbers); });
    for_each_number([&](int at, float& number) { number = from[at]; });
  }

  __device__ __forceinline__ void store_state(float* to) {
    if (op_.value_size % 4 == 0) return for_each_row([&](int at, float* numbers) { store_four(to + at, numbers); });
    for_each_number([&](int at, float& number) { to[at] = number; });
  }

  static __device__ __forceinline__ void put(float* to, int chunk, auto number) {
    *reinterpret_cast<Floats*>(to + chunk_column(chunk)) = Floats::of(number);
  }

  static __device__ __forceinline__ void put_normalised(float* to, const Chunk<kType> (&chunks)[kOwnChunks],
                                                        float factor) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      squares = fmaf(chunks[i / kChunk][i % kChunk], chunks[i / kChunk][i % kChunk], squares);
    }
    factor *= rsqrtf(reduce_lanes<kTeam>(squares, Sum{}) + 1e-6F);
#pragma unroll
    for (int chunk = 0; chunk < kOwnChunks; ++chunk) put(to, chunk, [&](int i) { return chunks[chunk][i] * factor; });
  }

  // Rows and columns past the head's are zero.
  __device__ __forceinline__ void prepare(int row) {
    Chunk<kType> query[kOwnChunks];
    Chunk<kType> key[kOwnChunks];
#pragma unroll
    for (int chunk = 0; chunk < kOwnChunks; ++chunk) {
      query[chunk] = load<kType>(key_run(op_.query), row, chunk_column(chunk));
      key[chunk] = load<kType>(key_run(op_.key), row, chunk_column(chunk));
    }
    const auto value = load<kType>(value_run(op_.value), row, first_column_ + chunk_column(0));
    const float beta = widen_one<kType>(element<kType>(op_.beta, row, head_));
    prepare_decays(row);
    put_normalised(run_.queries[own_token()], query, rsqrtf(static_cast<float>(op_.key_size)));
    put_normalised(run_.keys[own_token()], key, 1.0F);
    put(run_.values[own_token()], 0, [&](int i) { return value[i]; });
    if (threadIdx.x % kTeam == 0) run_.betas[own_token()] = sigmoid(beta);
  }

  __device__ __forceinline__ void prepare_decays(int row) {
    const auto decay_of = [rate = op_.rates[head_], floor = op_.decay_floor](float x) {
      return expf(floor < 0 ? floor * sigmoid(rate * x) : -rate * softplus(x));
    };
    if constexpr (kRowDecay) {
#pragma unroll 1
      for (int chunk = 0; chunk < kOwnChunks; ++chunk) {
        const int column = chunk_column(chunk);
        const auto decays = load<kType>(decay_run(), row, column);
        const int biases = op_.decay_bias == nullptr ? 0 : op_.key_size - column;
        const auto bias = Floats::load(op_.decay_bias, head_ * op_.key_size + column, biases);
        put(run_.decays[own_token()], chunk, [&](int i) { return decay_of(decays[i] + bias[i]); });
      }
    } else {
      const float bias = op_.decay_bias == nullptr ? 0.0F : op_.decay_bias[head_];
      const float decay = decay_of(widen_one<kType>(element<kType>(op_.decay, row, head_)) + bias);
      if (threadIdx.x % kTeam == 0) run_.decays[own_token()][0] = decay;
    }
  }

  __device__ __forceinline__ void prefetch(int row) const {
    const auto fetch = [row](const Matrix& matrix, int column) {
      prefetch_to_l2(&element<kType>(matrix, row, min(column, matrix.width - 1)));
    };
    const int part = threadIdx.x % kTeam;
    fetch(key_run(op_.query), part * kOwnRows);
    fetch(key_run(op_.key), part * kOwnRows);
    fetch(value_run(op_.value), first_column_ + part * kChunk);
    fetch(op_.beta, head_);
    kRowDecay ? fetch(decay_run(), part * kOwnRows) : fetch(op_.decay, head_);
  }

  static __device__ __forceinline__ void load_rows(const float* from, float (&to)[kOwnRows]) {
#pragma unroll
    for (int i = 0; i < kOwnRows; i += 4) load_four(from + own_row(i), to + i);
  }

  __device__ __forceinline__ void advance(int token) {
    float key[kOwnRows];
    float factors[kOwnRows];
    load_rows(run_.keys[token], key);
    if constexpr (kRowDecay) load_rows(run_.decays[token], factors);
    const float head_decay = run_.decays[token][0];
    float recalled[kOwnColumns] = {};
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c) {
        state_[i][c] *= kRowDecay ? factors[i] : head_decay;
        recalled[c] = fmaf(key[i], state_[i][c], recalled[c]);
      }
    }

    float change[kOwnColumns];
    load_four(run_.values[token] + own_column(), change);
#pragma unroll
    for (int c = 0; c < kOwnColumns; ++c) change[c] = run_.betas[token] * (change[c] - sum_over_rows(recalled[c]));

    load_rows(run_.queries[token], factors);
    float out[kOwnColumns] = {};
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c) {
        state_[i][c] = fmaf(key[i], change[c], state_[i][c]);
        out[c] = fmaf(factors[i], state_[i][c], out[c]);
      }
    }
#pragma unroll
    for (float& sum : out) sum = sum_over_rows(sum);
    if (own_row(0) == 0) store_four(run_.outs[token] + own_column(), out);
  }

  __device__ __forceinline__ void write(int row) const {
    const Floats outs = *reinterpret_cast<const Floats*>(run_.outs[own_token()] + chunk_column(0));
    store(value_run(op_.out), row, first_column_ + chunk_column(0), Chunk<kType>::of([&](int i) { return outs[i]; }));
  }

  const DeltaArguments& op_;
  Tokens& run_;
  int head_;
  int first_column_;
  float state_[kOwnRows][kOwnColumns] = {};
};

template <DType kType, int kKeySize, bool kRowDecay>
__global__ void __launch_bounds__(kThreads, kKeySize <= 128 ? 3 : 1)
    delta_rule(const __grid_constant__ DeltaArguments op, const __grid_constant__ BatchTokens batch) {
  __shared__ Run<kKeySize, kRowDecay> run;
  allow_next_kernel();
  const BatchSequence sequence = batch.sequences[blockIdx.y];
  if (sequence.token_count == 0) return wait_for_inputs();
  DeltaBlock<kType, kKeySize, kRowDecay>(op, run).walk(batch, sequence);
}

}  // namespace

void launch_delta_rule(const ForwardPass& pass, const DeltaArguments& arguments) {
  const dim3 grid(arguments.value_heads * ((arguments.value_size + kColumns - 1) / kColumns), pass.sequences);
  const bool row_decay = arguments.decay.width != arguments.value_heads;
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    const auto narrow = row_decay ? delta_rule<kType, 128, true> : delta_rule<kType, 128, false>;
    const auto wide =
        row_decay ? delta_rule<kType, kMaxDeltaKeySize, true> : delta_rule<kType, kMaxDeltaKeySize, false>;
    launch(pass.queue, arguments.key_size <= 128 ? narrow : wide, {grid, kThreads}, arguments, pass.batch);
  });
}

}  // namespace quire::cuda
