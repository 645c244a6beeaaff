#include <array>

#include "backend/cpu/ops/recurrent.h"
#include "base/error.h"
#include "runtime/portable_math.h"

// Mamba-2 in chunks. A token reads the matrix as it was at its chunk's start, and the rows of the chunk up to its own.
// The matrix is written only when a chunk is complete.
namespace quire::cpu {
namespace {

constexpr ptrdiff_t kRows = kStateSpaceChunk;

// What has decayed this far changes no result, and its products would be subnormal, which is slow.
float unless_negligible(float weight) { return weight < 1e-24F ? 0.0F : weight; }

class StateSpaceKernel final : public RecurrentKernel {
 public:
  StateSpaceKernel(const StateSpace& op, KernelBuilder& builder, const TierKernels& inner)
      : RecurrentKernel(builder, op.state),
        inner_(inner.recurrent),
        group_heads_(op.heads / op.groups),
        rates_(builder.constant(op.rates)),
        step_bias_(builder.constant(op.step_bias)),
        skips_(builder.constant(op.skips)),
        min_step_(op.min_step),
        max_step_(op.max_step),
        query_(builder.matrix(op.query)),
        key_(builder.matrix(op.key)),
        value_(builder.matrix(op.value)),
        step_(builder.matrix(op.step)),
        gate_(builder.matrix(op.gate)),
        out_(builder.matrix(op.out)),
        key_size_(key_.width / op.groups),
        value_size_(value_.width / op.heads),
        pitch_(value_size_ + kRows) {
    if (builder.program.state(op.state).piece_floats < StateSpace::piece_floats(key_size_, value_size_, DType::f32)) {
      fail(ErrorKind::internal, "a state_space's pieces of state have no room for rows in float32");
    }
  }

 private:
  // A head's piece of state.
  struct Head {
    ptrdiff_t index;
    float* matrix;   // [key size][pitch]: S, and beside it a column for each row's key, so that one product reads both.
    float* values;   // [row][value size]
    float* weights;  // Each row's step, times the decays since.
    float& kept;     // The product of the chunk's decays so far.
  };

  void advance(const BatchSequence& sequence, ptrdiff_t index, float* state) const override {
    float* values = state + key_size_ * pitch_;
    float* weights = values + kRows * value_size_;
    const Head head{index, state, values, weights, weights[kRows]};
    for (int done = 0; done < sequence.token_count;) {
      const ptrdiff_t row = (sequence.first_position + done) % kRows;
      const auto count = static_cast<int>(std::min<ptrdiff_t>(kRows - row, sequence.token_count - done));
      add_rows(head, sequence.first_token + done, row, count);
      if (row + count == kRows) fold(head);
      done += count;
    }
  }

  void add_rows(const Head& head, int first_token, ptrdiff_t first_row, int count) const {
    const ptrdiff_t key_column = head.index / group_heads_ * key_size_;
    const ptrdiff_t value_column = head.index * value_size_;
    std::array<float, kRows> steps{};
    for (int i = 0; i < count; ++i) {
      const float* key = key_.row(first_token + i) + key_column;
      for (ptrdiff_t n = 0; n < key_size_; ++n) head.matrix[n * pitch_ + value_size_ + first_row + i] = key[n];
      std::copy_n(value_.row(first_token + i) + value_column, value_size_, head.values + (first_row + i) * value_size_);
      steps[i] = step_.row(first_token + i)[head.index] + step_bias_[head.index];
    }
    inner_.rows.gate(Activation::softplus, steps.data(), nullptr, count, steps.data());

    float recalled[kRows * (StateSpace::kMaxSize + kRows)];
    inner_.multiply({.rows = count,
                     .depth = key_size_,
                     .width = static_cast<int>(pitch_),
                     .left = {query_.row(first_token) + key_column, query_.stride},
                     .right = {head.matrix, pitch_},
                     .out = recalled,
                     .out_stride = pitch_});
    for (int i = 0; i < count; ++i) {
      float* sums = recalled + i * pitch_;
      mix_rows(head, first_row + i, std::min(std::max(steps[i], min_step_), max_step_), sums);
      inner_.rows.gate(Activation::silu, gate_.row(first_token + i) + value_column, sums, value_size_,
                       out_.row(first_token + i) + value_column);
    }
  }

  // `sums` comes with the query's products with the matrix and with each row's key.
  void mix_rows(const Head& head, ptrdiff_t row, float step, float* sums) const {
    const float decay = portable_exp(-rates_[head.index] * step);
    head.kept = unless_negligible(row == 0 ? decay : head.kept * decay);
    float* shares = sums + value_size_;
    for (ptrdiff_t earlier = 0; earlier < row; ++earlier) {
      head.weights[earlier] = unless_negligible(head.weights[earlier] * decay);
      shares[earlier] *= head.weights[earlier];
    }
    head.weights[row] = step;
    shares[row] = shares[row] * step + skips_[head.index];
    inner_.multiply({.rows = 1,
                     .depth = static_cast<int>(row + 1),
                     .width = value_size_,
                     .left = {shares},
                     .right = {head.values, value_size_},
                     .out = sums,
                     .adds = true,
                     .kept = head.kept});
  }

  void fold(const Head& head) const {
    for (ptrdiff_t row = 0; row < kRows; ++row) {
      float* value = head.values + row * value_size_;
      inner_.rows.scale(value, head.weights[row], 0, value_size_, value);
    }
    inner_.multiply({.rows = key_size_,
                     .depth = kRows,
                     .width = value_size_,
                     .left = {head.matrix + value_size_, pitch_},
                     .right = {head.values, value_size_},
                     .out = head.matrix,
                     .out_stride = pitch_,
                     .adds = true,
                     .kept = head.kept});
  }

  const RecurrentKernels& inner_;
  int group_heads_;
  const float* rates_;
  const float* step_bias_;
  const float* skips_;
  float min_step_;
  float max_step_;
  Matrix query_;
  Matrix key_;
  Matrix value_;
  Matrix step_;
  Matrix gate_;
  Matrix out_;
  int key_size_;
  int value_size_;
  ptrdiff_t pitch_;
};

}  // namespace

void add_state_space_kernels(KernelTable& table) {
  add_tiered<StateSpace>(table, "fp32, in chunks of 16", kConstruct<StateSpaceKernel>);
}

}  // namespace quire::cpu
