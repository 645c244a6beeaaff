#include "models/blocks/mixture.h"

#include <algorithm>

#include "base/error.h"
#include "models/blocks/layers.h"

namespace quire {
namespace {

void check_one_encoding(const Tensor& first, const Tensor& other) {
  if (other.encoding() == first.encoding()) return;
  fail(ErrorKind::unsupported, "{} is {} and {} is {}, but a layer's experts must be quantised alike", first.name(),
       first.encoding().name, other.name(), other.encoding().name);
}

void check_activation(const ExpertsOptions& options) {
  if (!options.gates) {
    if (options.activation == Activation::relu_squared) return;
    fail(ErrorKind::unsupported, "the config's activation is not relu2, which Quire's experts without gates have");
  }
  if (!fits_in_linear(options.activation)) {
    fail(ErrorKind::unsupported,
         "the config's hidden_act is not silu or gelu_pytorch_tanh, which Quire's experts have");
  }
  if (options.limit.is_set() && options.activation != Activation::silu) {
    fail(ErrorKind::unsupported, "the config limits experts whose hidden_act is not silu, which Quire cannot do");
  }
}

}  // namespace

Value route(Value logits, int chosen, Route how) {
  const int count = logits.width();
  const int group_size = count / how.groups;
  if (count % how.groups != 0 || how.kept_groups > how.groups || chosen > group_size * how.kept_groups) {
    fail("the config chooses {} of {} experts from {} of {} equal groups, which cannot be done", chosen, count,
         how.kept_groups, how.groups);
  }
  how.group_leaders = std::min(how.group_leaders, group_size);
  how.logits = logits.id;
  return logits.builder->record(std::move(how), 2 * chosen, DType::f32);
}

Value experts(const Scope& scope, Value x, Value routes, const ExpertsOptions& options) {
  check_activation(options);
  Experts op{.activation = options.activation,
             .limit = options.limit,
             .weigh_input = options.weigh_input,
             .in = x.id,
             .routes = routes.id};
  for (int index = 0; index < options.count; ++index) {
    const Scope own = scope[index];
    Experts::Expert& expert = op.experts.emplace_back();
    if (options.gates) expert.gate = own["gate_proj"].matrix(options.inner, x.width(), MatrixRole::projection);
    expert.up = own["up_proj"].matrix(options.inner, x.width(), MatrixRole::projection);
    expert.down = own["down_proj"].matrix(x.width(), options.inner, MatrixRole::projection);
    if (options.gates) check_one_encoding(*expert.gate, *expert.up);
    check_one_encoding(*op.experts.front().up, *expert.up);
    check_one_encoding(*op.experts.front().down, *expert.down);
    if (options.gates && !std::ranges::equal(expert.gate->column_order(), expert.up->column_order())) {
      fail(ErrorKind::unsupported, "{} and {} order their columns differently", expert.gate->name(), expert.up->name());
    }
    if (!options.bias) continue;
    if (options.gates) expert.gate_up_bias = own["gate_proj"].vector("bias", options.inner);
    std::ranges::copy(own["up_proj"].vector("bias", options.inner), std::back_inserter(expert.gate_up_bias));
    expert.down_bias = own["down_proj"].vector("bias", x.width());
  }
  return x.builder->record(std::move(op), x.width());
}

Value mixture(const Scope& scope, Value x, int chosen, Route how, const ExpertsOptions& options) {
  return experts(scope["experts"], x, route(score(scope["gate"], x, options.count), chosen, std::move(how)), options);
}

}  // namespace quire
