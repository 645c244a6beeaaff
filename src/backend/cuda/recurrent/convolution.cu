#include "backend/cuda/activation.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/recurrent/recurrent.h"

// A thread takes 8 channels. Each sequence has a block for the tokens that reach into its state, and that block alone
// reads the old state and writes the new, which may be in the same place. Other blocks take all other tokens in runs.
namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRun = 8;

// The taps are the last of kWindow.
template <DType kType, int kWindow>
class Convolver {
 public:
  __device__ __forceinline__ Convolver(const ConvolutionArguments& op, const BatchTokens& batch, int column)
      : op_(op),
        batch_(batch),
        column_(column),
        bias_(Floats::load(op.bias, column, op.bias == nullptr ? 0 : op.out.width - column)) {
    const int pitch = (op.out.width + kChunk - 1) / kChunk * kChunk;
#pragma unroll
    for (int i = 0; i < kWindow; ++i) {
      if (is_tap(i)) weights_[i] = *reinterpret_cast<const Floats*>(op.weights + (i - first_tap()) * pitch + column);
    }
  }

  __device__ __forceinline__ void start_of_sequence(const BatchSequence sequence) const {
    const int piece = column_ / op_.piece_channels;
    const int count = op_.out.width - column_;
    const auto place = [&](int i) { return (i - first_tap()) * op_.piece_channels + column_ % op_.piece_channels; };
    const bool has_past = sequence.first_position > 0;
    const float* before = has_past ? op_.state.find(batch_, sequence.old_state, piece) : nullptr;
    float* after = op_.state.find(batch_, sequence.new_state, piece);
#pragma unroll
    for (int i = 0; i < kWindow - 1; ++i) {
      if (is_tap(i) && has_past) prefetch_to_l2(before + place(i));
    }
    wait_for_inputs();

    Floats window[kWindow] = {};
    Chunk<kType> first[kWindow - 1] = {};
#pragma unroll
    for (int i = 0; i < kWindow - 1; ++i) {
      if (is_tap(i) && has_past) window[i] = Floats::load(before, place(i), count);
      if (i < sequence.token_count) first[i] = load<kType>(op_.in, sequence.first_token + i, column_);
    }
    const int kept = sequence.token_count - sequence.draft_tokens;
#pragma unroll
    for (int token = 0; token < kWindow - 1; ++token) {
      if (token >= min(sequence.token_count, op_.taps - 1)) break;
      window[kWindow - 1] = widened(first[token]);
      write(sequence.first_token + token, window);
#pragma unroll
      for (int i = 0; i < kWindow - 1; ++i) {
        window[i] = window[i + 1];
        if (token + 1 == kept && is_tap(i)) window[i].store(after, place(i), count);
      }
    }
    if (kept < op_.taps) return;
    const int end = sequence.first_token + kept;
#pragma unroll
    for (int i = 0; i < kWindow - 1; ++i) {
      if (is_tap(i)) widened(load<kType>(op_.in, end - (kWindow - 1) + i, column_)).store(after, place(i), count);
    }
  }

  __device__ __forceinline__ void run_of_tokens(int first, int tokens) const {
    unsigned wanted = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int row = first + i;
      const int oldest = row - op_.taps + 1;
      const int sequence = row < tokens && oldest >= 0 ? batch_.sequence_of[row] : -1;
      wanted |= (sequence >= 0 && batch_.sequence_of[oldest] == sequence ? 1U : 0U) << i;
    }
    wait_for_inputs();
    if (wanted == 0) return;

    Chunk<kType> inputs[kRun + kWindow - 1];
#pragma unroll
    for (int i = 0; i < kRun + kWindow - 1; ++i) {
      inputs[i] = load<kType>(op_.in, min(max(first + i - (kWindow - 1), 0), tokens - 1), column_);
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if ((wanted >> i & 1) != 0) write(first + i, inputs + i);
    }
  }

 private:
  __device__ __forceinline__ int first_tap() const { return kWindow - op_.taps; }
  __device__ __forceinline__ bool is_tap(int i) const { return i >= first_tap(); }

  static __device__ __forceinline__ Floats widened(const Chunk<kType>& chunk) {
    return Floats::of([&](int c) { return chunk[c]; });
  }

  template <typename Numbers>
  __device__ __forceinline__ void write(int row, const Numbers* window) const {
    store(op_.out, row, column_, Chunk<kType>::of([&](int c) {
            float sum = bias_[c];
#pragma unroll
            for (int i = 0; i < kWindow; ++i) sum = is_tap(i) ? fmaf(weights_[i][c], window[i][c], sum) : sum;
            return op_.silu ? times_sigmoid(sum, sum) : sum;
          }));
  }

  const ConvolutionArguments& op_;
  const BatchTokens& batch_;
  int column_;
  Floats bias_;
  Floats weights_[kWindow] = {};
};

template <DType kType, int kWindow>
__global__ void __launch_bounds__(kThreads)
    short_convolution(const __grid_constant__ ConvolutionArguments op, const __grid_constant__ BatchTokens batch,
                      int sequences, int tokens) {
  allow_next_kernel();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunk;
  if (column >= op.out.width) return wait_for_inputs();
  const Convolver<kType, kWindow> convolver(op, batch, column);
  if (blockIdx.x >= sequences) return convolver.run_of_tokens((blockIdx.x - sequences) * kRun, tokens);
  const BatchSequence sequence = batch.sequences[blockIdx.x];
  sequence.token_count == 0 ? wait_for_inputs() : convolver.start_of_sequence(sequence);
}

}  // namespace

void launch_convolution(const ForwardPass& pass, const ConvolutionArguments& arguments) {
  const dim3 grid(pass.sequences + (pass.tokens + kRun - 1) / kRun,
                  (arguments.out.width + kThreads * kChunk - 1) / (kThreads * kChunk));
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, arguments.taps <= 4 ? short_convolution<kType, 4> : short_convolution<kType, kMaxTaps>,
           {grid, kThreads}, arguments, pass.batch, pass.sequences, pass.tokens);
  });
}

}  // namespace quire::cuda
