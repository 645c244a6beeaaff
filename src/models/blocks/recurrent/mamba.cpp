#include "models/blocks/recurrent/mamba.h"

#include <cmath>
#include <limits>

#include "base/checked.h"
#include "base/json.h"
#include "models/blocks/layers.h"
#include "models/blocks/recurrent/delta_net.h"

namespace quire {
namespace {

// Configs write no limit as Infinity, as 1e308 or as {"__float__": "Infinity"}. Anything else but a number gives NaN.
float step_bound(const Json& entry) {
  constexpr float kNone = std::numeric_limits<float>::infinity();
  if (entry == Json{{"__float__", "Infinity"}}) return kNone;
  if (!entry.is_number()) return std::numeric_limits<float>::quiet_NaN();
  const double bound = entry.get<double>();
  return std::abs(bound) > std::numeric_limits<float>::max() ? std::copysign(kNone, bound > 0 ? 1.0F : -1.0F)
                                                             : static_cast<float>(bound);
}

void read_step_limit(const Config& config, StateSpace& op) {
  const Json* limit = find_member(config.json(), "time_step_limit");
  if (limit == nullptr) return;
  if (limit->is_array() && limit->size() == 2) {
    op.min_step = step_bound(limit->front());
    op.max_step = step_bound(limit->back());
    if (op.min_step >= 0 && op.min_step <= op.max_step && std::isfinite(op.min_step)) return;
  }
  fail("{}: 'time_step_limit' must be two ascending numbers of 0 or more, but is {:.80}", config.origin(),
       dump_json(*limit));
}

void check_sizes(const MambaOptions& options) {
  if (options.heads % options.groups != 0) {
    fail("the config's {} Mamba heads are not a multiple of its {} groups", options.heads, options.groups);
  }
  if (options.head_size > StateSpace::kMaxSize || options.state_size > StateSpace::kMaxSize) {
    fail(ErrorKind::unsupported,
         "the config's Mamba heads have a size of {} and a state of {}, but Quire takes up to {}", options.head_size,
         options.state_size, StateSpace::kMaxSize);
  }
}

}  // namespace

Value mamba2(const Scope& scope, Value x, const Config& config, const MambaOptions& options) {
  constexpr std::string_view kWhat = "the width of the Mamba heads";
  check_sizes(options);
  Builder& builder = *x.builder;
  const int values = checked_mul(options.heads, options.head_size, kWhat);
  const int keys = checked_mul(options.groups, options.state_size, kWhat);
  const int convolved = checked_add(values, checked_mul(2, keys, kWhat), kWhat);
  const int first_step = checked_add(values, convolved, kWhat);
  const Value all = linear(scope["in_proj"], x, checked_add(first_step, options.heads, kWhat), {.bias = options.bias});

  const Scope convolution = scope["conv1d"];
  const Value mixed = short_convolution(
      all.columns(values, convolved), convolution.vector("weight", checked_mul(convolved, options.taps, kWhat)),
      options.convolution_bias ? convolution.vector("bias", convolved) : WeightVector{});

  const int floats = StateSpace::piece_floats(options.state_size, options.head_size, builder.numerics().activations);
  StateSpace op{.state = builder.add_state({options.heads, floats}),
                .heads = options.heads,
                .groups = options.groups,
                .rates = scope.vector("A_log", options.heads),
                .step_bias = scope.vector("dt_bias", options.heads),
                .skips = scope.vector("D", options.heads),
                .query = mixed.columns(values + keys, keys).id,
                .key = mixed.columns(values, keys).id,
                .value = mixed.columns(0, values).id,
                .step = all.columns(first_step, options.heads).id,
                .gate = all.columns(0, values).id};
  for (float& rate : op.rates) rate = static_cast<float>(std::exp(double{rate}));
  read_step_limit(config, op);
  const Value normed = norm(builder.record(std::move(op), values), {.epsilon = options.epsilon}, options.norm_groups,
                            scope["norm"].vector("weight", values));
  return linear(scope["out_proj"], normed, x.width(), {.bias = options.bias});
}

}  // namespace quire
