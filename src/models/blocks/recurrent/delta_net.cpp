#include "models/blocks/recurrent/delta_net.h"

#include <cmath>

#include "base/checked.h"
#include "models/blocks/settings.h"

namespace quire {

bool layer_is_linear(const Config& config, int layer, bool otherwise) {
  const std::vector<std::string> types = config.texts("layer_types");
  for (const char* sparse : {"deepseek_sparse_attention", "qwen_sparse_attention", "indexed_attention"}) {
    if (layer < std::ssize(types) && types[layer] == sparse) return false;
  }
  return layer_is(config, layer, "linear_attention", otherwise);
}

Value short_convolution(Value x, WeightVector weights, WeightVector bias, Activation activation) {
  constexpr int kChannels = ShortConvolution::kChannels;
  const int taps = static_cast<int>(weights.size()) / x.width();
  if (taps < 2) fail(ErrorKind::unsupported, "the config's convolution has one tap, but Quire needs at least two");
  const int state = x.builder->add_state({ceil_div(x.width(), kChannels), (taps - 1) * kChannels});
  return x.builder->record(
      ShortConvolution{state, taps, std::move(weights), x.id, kNoValue, std::move(bias), activation}, x.width());
}

Value delta_rule(const Scope& scope, const DeltaInputs& inputs) {
  if (inputs.value_heads % inputs.key_heads != 0) {
    fail("the config's {} linear value heads are not a multiple of its {} key heads", inputs.value_heads,
         inputs.key_heads);
  }
  Builder& builder = *inputs.query.builder;
  const int floats = checked_mul(inputs.key.width() / inputs.key_heads, inputs.value.width() / inputs.value_heads,
                                 "the size of a head's state");
  DeltaRule op{.state = builder.add_state({inputs.value_heads, floats}),
               .key_heads = inputs.key_heads,
               .value_heads = inputs.value_heads,
               .rates = scope.vector("A_log", inputs.value_heads),
               .decay_bias = scope.vector("dt_bias", inputs.decay.width()),
               .query = inputs.query.id,
               .key = inputs.key.id,
               .value = inputs.value.id,
               .decay = inputs.decay.id,
               .beta = inputs.beta.id,
               .decay_floor = inputs.decay_floor};
  for (float& rate : op.rates) rate = static_cast<float>(std::exp(double{rate}));
  return builder.record(std::move(op), inputs.value.width());
}

}  // namespace quire
