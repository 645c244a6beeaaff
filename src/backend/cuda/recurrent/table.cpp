#include "backend/cuda/kernel.h"
#include "backend/cuda/operand_types.h"
#include "backend/cuda/recurrent/recurrent.h"
#include "base/checked.h"

namespace quire::cuda {
namespace {

const StateInfo& state_of(const Program& program, int index) { return program.states[static_cast<size_t>(index)]; }

StateLayout load_state(Loader& loader, int index) {
  std::vector<StateLayout::Piece> pieces;
  for (const StatePiece& piece : loader.page_plan().state_pieces[static_cast<size_t>(index)]) {
    pieces.push_back({piece.page, piece.offset});
  }
  return {loader.pages(), loader.page_plan().page_bytes, loader.constant(pieces)};
}

bool accepts_convolution(const Op& op, const Program& program, const Capabilities& device) {
  const auto& convolution = std::get<ShortConvolution>(op);
  return have_one_type(program, device, {convolution.out, convolution.in}) && convolution.taps >= 2 &&
         convolution.taps <= kMaxTaps;
}

void plan_convolution(const Op& op, Planner& planner) {
  planner.weight_bytes += sizeof(float) * std::get<ShortConvolution>(op).weights.size();
}

std::vector<float> weights_by_tap(const ShortConvolution& convolution) {
  const auto taps = static_cast<size_t>(convolution.taps);
  const size_t pitch = round_up(convolution.weights.size() / taps, size_t{8});
  std::vector<float> weights(taps * pitch);
  for (size_t i = 0; i < convolution.weights.size(); ++i) weights[i % taps * pitch + i / taps] = convolution.weights[i];
  return weights;
}

Launch load_convolution(const Op& op, Loader& loader) {
  const auto& convolution = std::get<ShortConvolution>(op);
  const ConvolutionArguments arguments{
      .state = load_state(loader, convolution.state),
      .piece_channels = state_of(loader.program(), convolution.state).piece_floats / (convolution.taps - 1),
      .taps = convolution.taps,
      .weights = loader.constant(weights_by_tap(convolution)),
      .in = loader.matrix(convolution.in),
      .out = loader.matrix(convolution.out)};
  return [arguments](const Step& step) { launch_convolution(step, arguments); };
}

bool accepts_delta(const Op& op, const Program& program, const Capabilities& device) {
  const auto& delta = std::get<DeltaRule>(op);
  return have_one_type(program, device, {delta.out, delta.query, delta.key, delta.value, delta.decay, delta.beta}) &&
         program.value(delta.key).width / delta.key_heads <= kMaxDeltaKeySize;
}

void plan_delta(const Op& op, Planner& planner) {
  const auto& delta = std::get<DeltaRule>(op);
  planner.weight_bytes += sizeof(float) * (delta.rates.size() + delta.decay_bias.size());
}

Launch load_delta(const Op& op, Loader& loader) {
  const auto& delta = std::get<DeltaRule>(op);
  const DeltaArguments arguments{.state = load_state(loader, delta.state),
                                 .key_heads = delta.key_heads,
                                 .value_heads = delta.value_heads,
                                 .key_size = loader.matrix(delta.key).width / delta.key_heads,
                                 .value_size = loader.matrix(delta.value).width / delta.value_heads,
                                 .rates = loader.constant(delta.rates),
                                 .decay_bias = loader.constant(delta.decay_bias),
                                 .query = loader.matrix(delta.query),
                                 .key = loader.matrix(delta.key),
                                 .value = loader.matrix(delta.value),
                                 .decay = loader.matrix(delta.decay),
                                 .beta = loader.matrix(delta.beta),
                                 .out = loader.matrix(delta.out)};
  return [arguments](const Step& step) { launch_delta_rule(step, arguments); };
}

constexpr Launcher kConvolution = {plan_convolution, load_convolution};
constexpr Launcher kDelta = {plan_delta, load_delta};

constexpr Kernel kKernels[] = {
    {"short_convolution", ShortConvolution::kName, 0, accepts_convolution, kConvolution, "any card; 2 to 8 taps"},
    {"delta_rule", DeltaRule::kName, 0, accepts_delta, kDelta,
     "any card; one fp32 recurrence for prefill and decode, with keys of up to 256"},
};

}  // namespace

std::span<const Kernel> recurrent_kernels() { return kKernels; }

}  // namespace quire::cuda
