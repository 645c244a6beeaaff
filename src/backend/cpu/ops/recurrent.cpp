#include "backend/cpu/ops/recurrent.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"

namespace quire::cpu {
namespace {

// A piece is [taps - 1][kChannels], oldest first.
class ConvolutionKernel final : public RecurrentKernel {
 public:
  ConvolutionKernel(const ShortConvolution& op, KernelBuilder& builder, const TierKernels& inner)
      : RecurrentKernel(builder, op.state),
        inner_(inner.recurrent),
        taps_(op.taps),
        activation_(op.activation),
        bias_(builder.constant(op.bias)),
        in_(builder.matrix(op.in)),
        out_(builder.matrix(op.out)) {
    std::vector<float> weights(round_up<ptrdiff_t>(out_.width, kChannels) * taps_);
    for (ptrdiff_t column = 0; column < out_.width; ++column) {
      for (ptrdiff_t tap = 0; tap < taps_; ++tap) {
        weights[(column / kChannels * taps_ + tap) * kChannels + column % kChannels] = op.weights[column * taps_ + tap];
      }
    }
    weights_ = builder.constant(weights, op.weights.name);
  }

 private:
  static constexpr ptrdiff_t kChannels = ShortConvolution::kChannels;

  void advance(const BatchSequence& sequence, ptrdiff_t piece, float* state) const override {
    const ptrdiff_t first = piece * kChannels;
    const auto width = static_cast<int>(std::min(kChannels, out_.width - first));
    std::vector<const float*> inputs;
    for (ptrdiff_t kept = 0; kept < taps_ - 1; ++kept) inputs.push_back(state + kept * kChannels);
    for (int token = 0; token < sequence.token_count; ++token) {
      inputs.push_back(in_.row(sequence.first_token + token) + first);
      inner_.convolve(&inputs[token], &weights_[first * taps_], bias_ == nullptr ? nullptr : bias_ + first, taps_,
                      activation_, width, out_.row(sequence.first_token + token) + first);
    }
    for (ptrdiff_t kept = 0; kept < taps_ - 1; ++kept) {
      std::copy_n(inputs[sequence.token_count + kept], width, state + kept * kChannels);
    }
  }

  const RecurrentKernels& inner_;
  int taps_;
  Activation activation_;
  const float* bias_;
  Matrix in_;
  Matrix out_;
  const float* weights_ = nullptr;  // [piece][tap][kChannels]
};

class DeltaRuleKernel final : public RecurrentKernel {
 public:
  DeltaRuleKernel(const DeltaRule& op, KernelBuilder& builder, const TierKernels& inner)
      : RecurrentKernel(builder, op.state),
        key_heads_(op.key_heads),
        value_heads_(op.value_heads),
        decay_floor_(op.decay_floor),
        rates_(builder.constant(op.rates)),
        decay_bias_(builder.constant(op.decay_bias)),
        inner_(inner.recurrent),
        query_(builder.matrix(op.query)),
        key_(builder.matrix(op.key)),
        value_(builder.matrix(op.value)),
        decay_(builder.matrix(op.decay)),
        beta_(builder.matrix(op.beta)),
        out_(builder.matrix(op.out)),
        key_size_(key_.width / op.key_heads),
        key_scales_(key_size_, 1 / std::sqrt(static_cast<float>(key_size_))),
        query_scales_(key_size_, 1 / static_cast<float>(key_size_)) {}

 private:
  void advance(const BatchSequence& sequence, ptrdiff_t head, float* state) const override {
    const int value_size = value_.width / value_heads_;
    const int decay_size = decay_.width / value_heads_;
    const ptrdiff_t key_column = head / (value_heads_ / key_heads_) * key_size_;
    std::vector<float> query(key_size_);
    std::vector<float> key(key_size_);
    std::vector<float> decays(key_size_);
    DeltaTurn turn{key_size_, value_size, query.data(), key.data(), nullptr, decays.data(), 0, state};
    for (int token = sequence.first_token; token < sequence.first_token + sequence.token_count; ++token) {
      to_length(query_.row(token) + key_column, query_scales_, query);
      to_length(key_.row(token) + key_column, key_scales_, key);
      inner_.decays(decay_.row(token) + head * decay_size, &decay_bias_[head * decay_size], rates_[head], decay_floor_,
                    decay_size, decays.data());
      std::fill(decays.begin() + decay_size, decays.end(), decays.front());
      inner_.rows.gate(Activation::sigmoid, beta_.row(token) + head, nullptr, 1, &turn.beta);
      turn.value = value_.row(token) + head * value_size;
      turn.out = out_.row(token) + head * value_size;
      inner_.delta(turn);
    }
  }

  // An RMS norm gives a length of sqrt(size), which `scales` then sets right.
  void to_length(const float* in, const std::vector<float>& scales, std::vector<float>& out) const {
    const NormRow norm{.epsilon = 1e-6F / static_cast<float>(key_size_), .width = key_size_, .weight = scales.data()};
    inner_.rows.normalise(norm, in, out.data());
  }

  int key_heads_;
  int value_heads_;
  float decay_floor_;
  const float* rates_;
  const float* decay_bias_;
  const RecurrentKernels& inner_;
  Matrix query_;
  Matrix key_;
  Matrix value_;
  Matrix decay_;
  Matrix beta_;
  Matrix out_;
  int key_size_;
  std::vector<float> key_scales_;
  std::vector<float> query_scales_;
};

}  // namespace

void add_recurrent_kernels(KernelTable& table) {
  add_tiered<ShortConvolution>(table, "fp32", kConstruct<ConvolutionKernel>);
  add_tiered<DeltaRule>(table, "fp32, a token at a time", kConstruct<DeltaRuleKernel>);
}

}  // namespace quire::cpu
