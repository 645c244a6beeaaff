#include "verify/harness/cases/block_cases.h"

#include "base/checked.h"
#include "checkpoint/encodings/encodings.h"
#include "verify/harness/cases/draft.h"
#include "verify/harness/cases/state_space_cases.h"

namespace quire::harness {
namespace {

Case route_case(const std::string& title, int experts, int slots, Route op) {
  Draft draft(fmt::format("route to {} of {}, {}", slots, experts, title), {});
  op.logits = draft.floats(experts);
  op.out = draft.floats(2 * slots);
  return draft.with(op);
}

Case sparse_mixer_case(int experts, int slots, float margin) {
  Draft draft(fmt::format("sparse_mixer to {} of {}", slots, experts), {});
  draft.lengths = {40, 1, 5};
  return draft.with(SparseMixer{margin, draft.floats(experts), draft.floats(2 * slots)});
}

// The op's state is the second, and a cache makes pages that hold several pieces.
Draft recurrent_draft(const std::string& title, Precision precision, const StateInfo& state) {
  Draft draft(title, precision);
  draft.lengths = {45, 1, 2, 9};
  draft.program.caches = {{.kv_heads = 2, .head_size = 32, .type = precision.dtype}};
  draft.program.states = {{.pieces = 3, .piece_floats = 100}, state};
  return draft;
}

}  // namespace

Case experts_case(const std::string& title, Precision precision, const Encoding& encoding, const ExpertShape& shape,
                  Experts op) {
  Draft draft("experts " + title, precision);
  draft.lengths = shape.lengths;
  draft.tolerance = tolerance_of(precision.dtype);
  if (encoding.kind == EncodingKind::fp8 && precision.activations == DType::f32) {
    draft.tolerance = tolerance_of(DType::f32);
  } else if (precision.dtype != DType::f32 && encoding.kind != EncodingKind::dense) {
    draft.tolerance = tolerance_of(DType::i8);
  }
  draft.tolerance *= 2;  // There are two projections.
  const bool gates = op.activation != Activation::relu_squared;
  for (int index = 0; index < shape.experts; ++index) {
    const auto weight = [&](const char* name, int rows, int columns) {
      return random_tensor(fmt::format("{}.{}", index, name), rows, columns, encoding);
    };
    op.experts.push_back({gates ? weight("gate", shape.inner, shape.hidden) : nullptr,
                          weight("up", shape.inner, shape.hidden), weight("down", shape.hidden, shape.inner),
                          random_numbers(index, shape.biased ? (gates ? 2 : 1) * shape.inner : 0),
                          random_numbers(index + 100, shape.biased ? shape.hidden : 0, 0.1F)});
  }
  const Route route{.normalise = true, .logits = draft.floats(shape.experts), .out = draft.floats(2 * shape.slots)};
  draft.program.ops.emplace_back(route);
  op.in = draft.value(shape.hidden);
  op.routes = route.out;
  op.out = draft.value(shape.hidden);
  return draft.with(op);
}

Case mixture_case(Precision precision, const ExpertShape& shape, Route route, bool shared) {
  Case test = experts_case(shared ? "and a shared one between norms" : "between norms", precision,
                           dense_encoding(precision.dtype), shape, {});
  Program& program = test.program;
  const auto row = [&] { return program.add_value({shape.hidden, precision.activations}); };
  const auto norm = [&](ValueId in, ValueId addend, ValueId out) {
    return Norm{.epsilon = 1e-5F,
                .weight = random_numbers(out, shape.hidden, 0.5F, 1),
                .in = in,
                .addend = addend,
                .sum = row(),
                .out = out};
  };
  const Experts experts = std::get<Experts>(program.ops.back());
  route.logits = std::get<Route>(program.ops.front()).logits;
  route.out = experts.routes;
  const ValueId residual = row();
  const Norm before = norm(residual, row(), experts.in);
  const Linear router{
      .weights = {random_tensor("router", shape.experts, shape.hidden, dense_encoding(precision.dtype))},
      .bias = random_numbers(13, shape.biased ? shape.experts : 0),
      .in = experts.in,
      .out = route.logits};
  program.ops = {before, router, route, experts};
  ValueId sum = experts.out;
  if (shared) {
    const Add add{.left = sum, .right = row(), .out = row()};
    program.ops.emplace_back(add);
    sum = add.out;
  }
  program.ops.emplace_back(norm(before.sum, sum, row()));
  return test;
}

Case head_linear_case(Precision precision, int heads, int rows, int columns, int unused) {
  Draft draft(fmt::format("head_linear of {} heads of {}x{}", heads, rows, columns), precision);
  draft.lengths = {40, 1, 5};
  HeadLinear op{.in = draft.value(heads * (columns + unused)), .out = draft.value(heads * rows)};
  for (int head = 0; head < heads; ++head) {
    op.weights.push_back(random_tensor(std::to_string(head), rows, columns, dense_encoding(precision.dtype)));
  }
  return draft.with(op);
}

Case convolution_case(Precision precision, int width, int taps, bool biased, Activation activation) {
  constexpr int kChannels = ShortConvolution::kChannels;
  Draft draft = recurrent_draft(fmt::format("short_convolution of {} with {} taps", width, taps), precision,
                                {ceil_div(width, kChannels), (taps - 1) * kChannels});
  const ValueId in = draft.view(draft.value(width + 24), 8, width);
  return draft.with(ShortConvolution{1, taps, random_numbers(8, width * taps), in, draft.value(width),
                                     random_numbers(13, biased ? width : 0), activation});
}

Case delta_rule_case(Precision precision, int key_heads, int heads, int key_size, int value_size, bool decay_by_row) {
  Draft draft = recurrent_draft(fmt::format("delta_rule of {} heads of {}x{}, decaying by {}", heads, key_size,
                                            value_size, decay_by_row ? "row" : "head"),
                                precision, {heads, key_size * value_size});
  const int key_width = key_heads * key_size;
  const int decays = decay_by_row ? heads * key_size : heads;
  const ValueId merged = draft.value(2 * key_width + heads * value_size);
  const ValueId gates = draft.value(heads + decays);
  return draft.with(DeltaRule{.state = 1,
                              .key_heads = key_heads,
                              .value_heads = heads,
                              .rates = random_numbers(9, heads, 0.1F, 0.12F),
                              .decay_bias = random_numbers(10, decays),
                              .query = draft.view(merged, 0, key_width),
                              .key = draft.view(merged, key_width, key_width),
                              .value = draft.view(merged, 2 * key_width, heads * value_size),
                              .decay = draft.view(gates, heads, decays),
                              .beta = draft.view(gates, 0, heads),
                              .out = draft.value(heads * value_size)});
}

std::vector<Case> block_cases(Precision precision) {
  const Encoding dense = dense_encoding(precision.dtype);
  const std::vector<float> bias = random_numbers(11, 256, 0.2F);
  std::vector<Case> cases = {
      route_case("by softmax", 7, 2, {}),
      route_case("normalised", 512, 10, {.normalise = true, .expert_scales = random_numbers(12, 512, 0.5F, 1)}),
      route_case("by each group's best", 160, 6, {.groups = 8, .kept_groups = 3, .scale = 16}),
      route_case("by each group's two best", 256, 8, {Scoring::sigmoid, bias, 8, 4, 2, true, 2.5F}),
      route_case("by sigmoid", 16, 1, {Scoring::sigmoid}),
      experts_case("of uneven size", precision, dense, {}, {}),
      experts_case("with gelu", precision, dense, {.experts = 40, .slots = 8}, {.activation = Activation::gelu_tanh}),
      experts_case("limited and biased", precision, dense, {.biased = true}, {.limit = {Limiting::shifted, 0.8F}}),
      experts_case("limited before silu", precision, dense, {.biased = true}, {.limit = {Limiting::before, 0.8F}}),
      experts_case("limited after silu", precision, dense, {.biased = true}, {.limit = {Limiting::after, 0.5F}}),
      experts_case("softly limited", precision, dense, {.biased = true}, {.limit = {Limiting::soft, 0.8F, 1.5F}}),
      experts_case("with a softly limited gate", precision, dense, {}, {.limit = {Limiting::soft, 0.8F}}),
      experts_case("without gates", precision, dense, {.biased = true}, {.activation = Activation::relu_squared}),
      experts_case("weighing inputs", precision, dense, {}, {.weigh_input = true}),
      sparse_mixer_case(16, 2, 0.3F),
      sparse_mixer_case(3, 3, 0.02F),
      // The bias decides the choice, so that no rounding tips it.
      mixture_case(precision, {.experts = 4, .hidden = 272, .biased = true},
                   {.bias = std::vector{0.0F, 4.0F, 2.0F, -2.0F}}),
      mixture_case(precision, {.experts = 4, .hidden = 272, .biased = true},
                   {.bias = std::vector{0.0F, 4.0F, 2.0F, -2.0F}}, true),
      head_linear_case(precision, 3, 20, 12, 6),
      head_linear_case(precision, 2, 512, 128, 64),
      head_linear_case(precision, 2, 128, 512, 0),
      convolution_case(precision, 333, 4),
      convolution_case(precision, 512, 2),
      convolution_case(precision, 333, 3, true, Activation::none),
      convolution_case(precision, 300, 10, true),
  };
  for (Case& test : state_space_cases(precision)) cases.push_back(std::move(test));
  for (const bool decay_by_row : {false, true}) {
    cases.push_back(delta_rule_case(precision, 3, 6, 12, 21, decay_by_row));
    cases.push_back(delta_rule_case(precision, 1, 2, 128, 128, decay_by_row));
    Case& floored = cases.emplace_back(delta_rule_case(precision, 1, 2, 128, 128, decay_by_row));
    floored.name += ", with a floor";
    std::get<DeltaRule>(floored.program.ops.back()).decay_floor = -0.5F;
  }
  return cases;
}

std::vector<Case> expert_encoding_cases(Precision precision) {
  const ExpertShape shape{.experts = 3, .hidden = 256, .inner = 256, .lengths = {7, 1, 5}};
  std::vector<Case> cases;
  for (const Encoding& encoding : known_encodings(shape.hidden)) {
    const std::string title = fmt::format("in {} (encoding {})", encoding.name, cases.size());
    cases.push_back(experts_case(title, precision, encoding, shape, {}));
  }
  for (const Encoding& encoding :
       {encodings::kQ4K, encodings::mxfp4(), encodings::fp8(ActivationScheme::fp8, 128, 128)}) {
    const std::string title = fmt::format("without gates in {}", encoding.name);
    cases.push_back(experts_case(title, precision, encoding, shape, {.activation = Activation::relu_squared}));
  }
  return cases;
}

}  // namespace quire::harness
