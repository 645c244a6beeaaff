#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/state_space/step.cuh"

// The columns of a head's matrix do not affect one another. A team of 8 lanes keeps one in registers, and walks a
// sequence's tokens one by one. A piece of state is [value size][key size].
namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kTeam = 8;
constexpr int kColumns = kThreads / kTeam;

constexpr int column_blocks(const StateSpaceArguments& op) { return (op.value_size + kColumns - 1) / kColumns; }

template <DType kType, int kKeySize>
class ColumnWalker {
 public:
  __device__ __forceinline__ explicit ColumnWalker(const StateSpaceArguments& op)
      : op_(op),
        head_(blockIdx.x / column_blocks(op)),
        column_(blockIdx.x % column_blocks(op) * kColumns + threadIdx.x / kTeam),
        constants_(op, head_) {}

  __device__ __forceinline__ void walk(const BatchTokens& batch, const BatchSequence& sequence) {
    const bool has_past = sequence.first_position > 0;
    const float* before = has_past ? op_.state.find(batch, sequence.old_state, head_) : nullptr;
    float* after = op_.state.find(batch, sequence.new_state, head_);
    wait_for_inputs();
#pragma unroll
    for (int c = 0; c < kOwnChunks; ++c) {
      const Floats numbers = Floats::load(before, place(c), has_past ? room(c) : 0);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) state_[c][i] = numbers[i];
    }

    const int end = sequence.first_token + sequence.token_count;
    Token next = read(sequence.first_token);
    for (int row = sequence.first_token; row < end; ++row) {
      const Token token = next;
      next = read(min(row + 1, end - 1));
      advance(token, row);
      if (row + 1 != end - sequence.draft_tokens) continue;
#pragma unroll
      for (int c = 0; c < kOwnChunks; ++c)
        Floats::of([&](int i) { return state_[c][i]; }).store(after, place(c), room(c));
    }
  }

 private:
  static constexpr int kOwnChunks = kKeySize / kTeam / kChunk;

  struct Token {
    Chunk<kType> query[kOwnChunks];
    Chunk<kType> key[kOwnChunks];
    Stored<kType> value;
    Stored<kType> step;
    Stored<kType> gate;
  };

  static __device__ __forceinline__ int first_of(int chunk) { return (chunk * kTeam + threadIdx.x % kTeam) * kChunk; }
  __device__ __forceinline__ bool exists() const { return column_ < op_.value_size; }
  __device__ __forceinline__ int place(int chunk) const { return column_ * op_.key_size + first_of(chunk); }
  __device__ __forceinline__ int room(int chunk) const { return exists() ? op_.key_size - first_of(chunk) : 0; }
  // Teams past the last column repeat it, and write nothing.
  __device__ __forceinline__ int value_column() const {
    return head_ * op_.value_size + min(column_, op_.value_size - 1);
  }

  __device__ __forceinline__ Token read(int row) const {
    const int group = head_ / op_.group_heads;
    Token token;
#pragma unroll
    for (int c = 0; c < kOwnChunks; ++c) {
      token.query[c] = load<kType>(run_of(op_.query, group, op_.key_size, op_.key_size), row, first_of(c));
      token.key[c] = load<kType>(run_of(op_.key, group, op_.key_size, op_.key_size), row, first_of(c));
    }
    token.value = element<kType>(op_.value, row, value_column());
    token.step = element<kType>(op_.step, row, head_);
    token.gate = element<kType>(op_.gate, row, value_column());
    return token;
  }

  __device__ __forceinline__ void advance(const Token& token, int row) {
    const float value = widen_one<kType>(token.value);
    const float step = constants_.step_of(op_, widen_one<kType>(token.step));
    const float decay = expf(-constants_.rate * step);
    float sum = 0;
#pragma unroll
    for (int c = 0; c < kOwnChunks; ++c) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        state_[c][i] = fmaf(token.key[c][i], step * value, decay * state_[c][i]);
        sum = fmaf(token.query[c][i], state_[c][i], sum);
      }
    }
    sum = fmaf(constants_.skip, value, reduce_lanes<kTeam>(sum, Sum{}));
    const float gate = widen_one<kType>(token.gate);
    if (exists() && threadIdx.x % kTeam == 0) {
      element<kType>(op_.out, row, value_column()) = narrow_one<kType>(sum * times_sigmoid(gate, gate));
    }
  }

  const StateSpaceArguments& op_;
  int head_;
  int column_;
  StateSpaceHead constants_;
  float state_[kOwnChunks][kChunk];
};

template <DType kType, int kKeySize>
__global__ void __launch_bounds__(kThreads)
    plain_state_space(const __grid_constant__ StateSpaceArguments op, const __grid_constant__ BatchTokens batch) {
  allow_next_kernel();
  const BatchSequence sequence = batch.sequences[blockIdx.y];
  if (sequence.token_count == 0) return wait_for_inputs();
  ColumnWalker<kType, kKeySize>(op).walk(batch, sequence);
}

}  // namespace

void launch_plain_state_space(const ForwardPass& pass, const StateSpaceArguments& arguments) {
  const dim3 grid(arguments.heads * column_blocks(arguments), pass.sequences);
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    const auto kernel =
        arguments.key_size <= 128 ? plain_state_space<kType, 128> : plain_state_space<kType, kMaxStateSpaceKeySize>;
    launch(pass.queue, kernel, {grid, kThreads}, arguments, pass.batch);
  });
}

}  // namespace quire::cuda
