#include <algorithm>
#include <array>

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrent/chunked.h"
#include "base/checked.h"

namespace quire::cuda {
namespace {

bool accepts_convolution(const ShortConvolution& convolution, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {convolution.out, convolution.in}) && convolution.taps >= 2 &&
         convolution.taps <= kMaxTaps;
}

std::vector<float> weights_by_tap(const ShortConvolution& convolution) {
  const auto taps = static_cast<size_t>(convolution.taps);
  const size_t pitch = round_up(convolution.weights.size() / taps, size_t{8});
  std::vector<float> weights(taps * pitch);
  for (size_t i = 0; i < convolution.weights.size(); ++i) weights[i % taps * pitch + i / taps] = convolution.weights[i];
  return weights;
}

auto build_convolution(const ShortConvolution& convolution, KernelBuilder& builder) {
  const ConvolutionArguments arguments{
      .state = load_state(builder, convolution.state),
      .piece_channels = builder.program.state(convolution.state).piece_floats / (convolution.taps - 1),
      .taps = convolution.taps,
      .weights = builder.constant(weights_by_tap(convolution), convolution.weights.name),
      .bias = builder.constant(convolution.bias),
      .silu = convolution.activation == Activation::silu,
      .in = builder.matrix(convolution.in),
      .out = builder.matrix(convolution.out)};
  return [arguments](const ForwardPass& pass) { launch_convolution(pass, arguments); };
}

bool accepts_delta(const DeltaRule& delta, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {delta.out, delta.query, delta.key, delta.value, delta.decay, delta.beta}) &&
         program.value(delta.key).width / delta.key_heads <= kMaxDeltaKeySize;
}

bool accepts_chunked_delta(const DeltaRule& delta, const Program& program, const Capabilities& device) {
  const auto is_aligned = [&](ValueId id) { return rows_start_on(program, id, 16); };
  return accepts_delta(delta, program, device) && device.has_tensor_cores() && delta.decay_floor == 0 &&
         program.value(delta.out).type == DType::bf16 && program.value(delta.decay).width == delta.value_heads &&
         program.value(delta.key).width == delta.key_heads * kChunkedKeySize &&
         program.value(delta.value).width % (delta.value_heads * kChunkedColumns) == 0 &&
         std::ranges::all_of(std::array{delta.query, delta.key, delta.value, delta.out}, is_aligned);
}

template <auto kLaunch>
Launcher build_delta(const DeltaRule& delta, KernelBuilder& builder) {
  const DeltaArguments arguments{.state = load_state(builder, delta.state),
                                 .key_heads = delta.key_heads,
                                 .value_heads = delta.value_heads,
                                 .key_size = builder.matrix(delta.key).width / delta.key_heads,
                                 .value_size = builder.matrix(delta.value).width / delta.value_heads,
                                 .rates = builder.constant(delta.rates),
                                 .decay_bias = builder.constant(delta.decay_bias),
                                 .decay_floor = delta.decay_floor,
                                 .query = builder.matrix(delta.query),
                                 .key = builder.matrix(delta.key),
                                 .value = builder.matrix(delta.value),
                                 .decay = builder.matrix(delta.decay),
                                 .beta = builder.matrix(delta.beta),
                                 .out = builder.matrix(delta.out)};
  return [arguments](const ForwardPass& pass) { kLaunch(pass, arguments); };
}

}  // namespace

StateLayout load_state(KernelBuilder& builder, int index) {
  std::vector<StateLayout::Piece> pieces;
  for (const StatePiece& piece : builder.pages.state_pieces[static_cast<size_t>(index)]) {
    pieces.push_back({piece.page, piece.offset});
  }
  return {builder.memory.cache, builder.pages.page_bytes, builder.constant(pieces)};
}

size_t CudaTarget::piece_bytes(const Program& program, int state) const {
  for (const Op& op : program.ops) {
    const auto* delta = std::get_if<DeltaRule>(&op);
    if (delta == nullptr || delta->state != state || !accepts_chunked_delta(*delta, program, capabilities)) continue;
    const int parts = program.value(delta->value).width / (delta->value_heads * kChunkedColumns);
    return sizeof(ChunkedState) * static_cast<size_t>(parts);
  }
  return KernelTarget::piece_bytes(program, state);
}

void add_recurrent_kernels(KernelTable& table) {
  table.add<ShortConvolution>({"short_convolution", 0, "any card; 2 to 10 taps"}, accepts_convolution,
                              build_convolution);
  table.add<DeltaRule>(
      {"delta_rule", 0, "any card; one fp32 recurrence for prefill and decode, with keys of up to 256"}, accepts_delta,
      build_delta<launch_delta_rule>);
  // The start of this name keeps its stored pages apart from those of the other layout; see load_model().
  table.add<DeltaRule>({"chunked_delta_rule", 1,
                        "tensor cores on chunks of 16 tokens, for sm_80 or later, bfloat16, keys of 128 and one decay "
                        "for each head"},
                       accepts_chunked_delta, build_delta<launch_chunked_delta_rule>);
}

}  // namespace quire::cuda
