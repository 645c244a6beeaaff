#include "models/blocks/recurrent/kimi_delta.h"

#include "base/checked.h"
#include "models/blocks/recurrent/delta_net.h"

namespace quire {

Value kimi_delta(const Decoder& d, const Scope& scope, Value x, float decay_floor) {
  constexpr std::string_view kWhat = "the width of the linear heads";
  const Config own = d.config.child("linear_attn_config");
  const auto setting = [&](std::string_view key, std::string_view flat_key) {
    return own.has(key) ? own.size(key) : d.config.size(flat_key);
  };
  const int heads = setting("num_heads", "linear_num_heads");
  const int size = setting("head_dim", "linear_head_dim");
  const int taps = setting("short_conv_kernel_size", "linear_conv_kernel_dim");
  const int width = checked_mul(heads, size, kWhat);
  const bool has_whole_gate = own.flag("use_full_rank_gate", false);
  const Heads projected = project_heads(scope, x, {.heads = heads, .kv_heads = heads, .head_size = size});
  const Value decay = linear(scope["f_a_proj"], x, size);
  Value gate = has_whole_gate ? linear(scope["g_proj"], x, width) : linear(scope["g_a_proj"], x, size);
  const Value beta = linear(scope["b_proj"], x, heads);
  const auto convolved = [&](Value in, const char* name) {
    return short_convolution(in, scope[name].vector("weight", checked_mul(width, taps, kWhat)));
  };
  const Value out = delta_rule(
      scope, {heads, heads, convolved(projected.query, "q_conv1d"), convolved(projected.key, "k_conv1d"),
              convolved(projected.value, "v_conv1d"), linear(scope["f_b_proj"], decay, width), beta, decay_floor});
  const Value normed = norm(scope["o_norm"], out, d.style, heads);
  if (!has_whole_gate) gate = linear(scope["g_b_proj"], gate, width);
  return linear(scope["o_proj"], gated(Activation::sigmoid, gate, normed), x.width());
}

float decay_floor(const Config& config, std::string_view key) {
  if (!config.has(key)) return 0;
  const float floor = real(config, key);
  if (floor >= 0)
    fail("{}: {} is {}, but the bound of a decay's logarithm must be negative", config.origin(), key, floor);
  return floor;
}

}  // namespace quire
