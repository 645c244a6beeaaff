#include "verify/harness/cases/cases.h"

#include <algorithm>

#include "base/checked.h"
#include "checkpoint/encodings/encodings.h"
#include "runtime/sampling_math.h"
#include "verify/harness/cases/draft.h"

namespace quire::harness {
namespace {

Case norm_case(Precision precision, NormKind kind, int width, bool with_addend) {
  const bool layer = kind == NormKind::layer;
  Draft draft(fmt::format("{} norm of {}{}", layer ? "layer" : "rms", width, with_addend ? " with an addend" : ""),
              precision);
  return draft.with(Norm{.kind = kind,
                         .epsilon = 0.01F,
                         .weight = random_numbers(1, width, 0.5F, 1),
                         .bias = random_numbers(2, layer ? width : 0),
                         .in = draft.value(width),
                         .addend = with_addend ? draft.value(width) : kNoValue,
                         .sum = with_addend ? draft.value(width) : kNoValue,
                         .out = draft.value(width)});
}

Case shuffle_case(Precision precision, int width) {
  Draft draft(fmt::format("shuffle of {}", width), precision);
  const int right = width == 64 ? 0 : 10;
  Shuffle op{
      .left = draft.value(width), .right = right > 0 ? draft.value(right) : kNoValue, .out = draft.value(width + 5)};
  for (int column = 0; column < width + 5; ++column) op.columns.push_back(column * 7 % (width + right));
  return draft.with(op);
}

Case linear_case(const std::string& title, Precision precision, Linear op) {
  Draft draft(title, precision);
  // Outside float32 a backend may round the activations, to eight bits where the weights are quantised.
  const EncodingKind kind = op.weights.front()->encoding().kind;
  if (kind == EncodingKind::fp8) {
    // A backend that keeps its activations in fp32 multiplies them by FP8 weights as they are.
    if (precision.activations != DType::f32) draft.tolerance = tolerance_of(DType::f8_e4m3);
  } else if (precision.dtype == DType::bf16 || (precision.dtype == DType::f16 && kind != EncodingKind::dense)) {
    draft.tolerance = tolerance_of(DType::bf16);
  }
  int64_t width = 0;
  for (const TensorPtr& weight : op.weights) width += weight->rows();
  op.in = draft.value(static_cast<int>(op.weights.front()->columns()));
  op.out = draft.value(static_cast<int>(op.gated ? width / 2 : width));
  return draft.with(op);
}

std::vector<float> logits_for(uint64_t seed, int vocabulary) {
  std::vector<float> logits = random_numbers(seed, vocabulary);
  for (float& logit : logits) {
    if (seed % 4 == 1) logit = 8 * logit - 20;
    if (seed % 4 == 2) logit = 1 / (1.04F - logit);
    if (seed % 4 == 3) logit = std::round(logit * 6) / 2;
  }
  return logits;
}

}  // namespace

std::vector<Case> row_cases(Precision precision) {
  std::vector<Case> cases;
  for (const int width : {3, 64, 333, 4104}) {
    Draft add(fmt::format("add of {}", width), precision);
    cases.push_back(add.with(Add{add.value(width), add.value(width), add.value(width)}));
    Draft gather(fmt::format("gather of {}", width), precision);
    cases.push_back(gather.with(Gather{gather.value(width), gather.value(width)}));
    Draft select(fmt::format("select_outputs of {}", width), precision);
    cases.push_back(select.with(SelectOutputs{select.value(width), select.value(width, Rows::outputs)}));
    Draft merge(fmt::format("merge_rows of 3 times {}", width), precision);
    merge.lengths = {13};
    cases.push_back(merge.with(MergeRows{merge.value(width), merge.value(3 * width, Rows::outputs)}));
    for (const bool adds : {false, true}) {
      Draft feed(fmt::format("feed of {}{}", width, adds ? " that adds" : ""), precision);
      const ValueId in = width == 64 && !adds ? kNoValue : feed.value(width);
      cases.push_back(feed.with(Feed{kFeeds - 1, width % 7, adds, in, feed.value(width)}));
    }
    for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
      for (const bool with_addend : {false, true}) cases.push_back(norm_case(precision, kind, width, with_addend));
    }
    for (const float cap : {0.0F, 2.5F}) {
      Draft scale(fmt::format("scale of {} with a cap of {}", width, cap), precision);
      cases.push_back(scale.with(Scale{1.7F, cap, scale.value(width), scale.value(width)}));
    }
    Draft affine(fmt::format("affine of {}", width), precision);
    const int columns = width == 64 ? 0 : width;
    cases.push_back(affine.with(Affine{random_numbers(1, columns, 2), random_numbers(2, columns), -1, 1.5F,
                                       affine.value(width), affine.value(width)}));
    Draft widening(fmt::format("scale of {} into float32", width), precision);
    cases.push_back(widening.with(Scale{1, 0, widening.value(width), widening.floats(width)}));
    cases.push_back(shuffle_case(precision, width));
    for (int index = 0; index <= static_cast<int>(Activation::relu_squared); ++index) {
      const auto activation = static_cast<Activation>(index);
      Draft gate(fmt::format("gate of {} by activation {}", width, index), precision);
      const ValueId up = width == 64 ? kNoValue : gate.value(width);
      cases.push_back(gate.with(Gate{activation, gate.value(width), up, gate.value(width)}));
    }
  }
  for (const Limiting kind : {Limiting::shifted, Limiting::before, Limiting::after, Limiting::soft}) {
    Draft gate(fmt::format("gate with limiting {}", static_cast<int>(kind)), precision);
    cases.push_back(
        gate.with(Gate{Activation::silu, gate.value(75), gate.value(75), gate.value(75), {kind, 0.8F, 1.5F}}));
  }
  for (const int gates : {1, 5}) {
    Draft gate(fmt::format("gate of 120 by {}", gates), precision);
    cases.push_back(gate.with(Gate{Activation::sigmoid, gate.value(gates), gate.value(120), gate.value(120)}));
  }
  for (const int size : {21, 128}) {
    Draft grouped(fmt::format("layer norm of 5 groups of {}", size), precision);
    cases.push_back(grouped.with(Norm{.kind = NormKind::layer,
                                      .epsilon = 0.01F,
                                      .groups = 5,
                                      .weight = random_numbers(1, 5 * size, 0.5F, 1),
                                      .in = grouped.value(5 * size),
                                      .out = grouped.value(5 * size)}));
    Draft bare(fmt::format("rms norm of 3 groups of {} with no weight", size), precision);
    cases.push_back(
        bare.with(Norm{.epsilon = 0.01F, .groups = 3, .in = bare.value(3 * size), .out = bare.value(3 * size)}));
  }
  Draft rotations("rotations", {precision.dtype, DType::f32});
  rotations.lengths = {300, 2};
  rotations.rotations(21, 1.25F);
  cases.push_back(static_cast<const Case&>(rotations));
  return cases;
}

std::vector<Case> weight_cases(Precision precision) {
  constexpr int kColumns = 512;
  std::vector<Case> cases;
  int number = 0;
  for (const Encoding& encoding : known_encodings(kColumns)) {
    const std::string title = fmt::format("{} (encoding {})", encoding.name, number);
    const TensorPtr weight = random_tensor("weight", kVocabulary, kColumns, encoding);
    Draft embed("embed " + title, precision);
    cases.push_back(embed.with(Embed{weight, static_cast<EmbedIndex>(++number % 3), embed.value(kColumns)}));
    cases.push_back(linear_case("linear " + title, precision, {.weights = {weight}}));
  }
  const auto weight = [&](const char* name, int rows) {
    return random_tensor(name, rows, 72, dense_encoding(precision.dtype));
  };
  cases.push_back(linear_case("merged linear", precision,
                              {{weight("q", 48), weight("k", 8), weight("v", 8)}, random_numbers(3, 64)}));
  cases.push_back(
      linear_case("gelu linear", precision, {{weight("up", 40)}, random_numbers(4, 40), Activation::gelu_tanh}));
  cases.push_back(
      linear_case("gated linear", precision, {{weight("gate", 40), weight("up", 40)}, {}, Activation::silu, true}));

  // Encodings that differ keep these apart, and a backend may run them side by side.
  Case& pair = cases.emplace_back(
      linear_case("linears of one input", precision, {.weights = {random_tensor("q", 64, kColumns, encodings::kQ4K)}}));
  pair.program.ops.emplace_back(Linear{.weights = {random_tensor("v", 32, kColumns, encodings::kQ6K)},
                                       .in = std::get<Linear>(pair.program.ops.front()).in,
                                       .out = pair.program.add_value({32, precision.activations})});
  cases.push_back(mlp_case(precision, encodings::fp8(ActivationScheme::fp8), 512, 512));
  return cases;
}

Case mlp_case(Precision precision, const Encoding& encoding, int hidden, int inner) {
  const auto weight = [&](const char* name, int rows, int columns) {
    return random_tensor(name, rows, columns, encoding);
  };
  Case test = linear_case(fmt::format("a norm and an MLP of {} by {} in {}", hidden, inner, encoding.name), precision,
                          {{weight("gate", inner, hidden), weight("up", inner, hidden)}, {}, Activation::silu, true});
  test.tolerance *= 2;  // There are two projections.
  Program& program = test.program;
  const auto row = [&] { return program.add_value({hidden, precision.activations}); };
  const Linear first = std::get<Linear>(program.ops.front());
  const Norm norm{.epsilon = 1e-5F,
                  .weight = random_numbers(5, hidden, 0.5F, 1),
                  .in = row(),
                  .addend = row(),
                  .sum = row(),
                  .out = first.in};
  program.ops = {norm, first, Linear{.weights = {weight("down", hidden, inner)}, .in = first.out, .out = row()}};
  return test;
}

SamplingCase sampling_case(int vocabulary, int rows) {
  SamplingCase test{.batch = {.sampled_tokens = vocabulary - 3}};
  SampleBatch& batch = test.batch;
  uint64_t state = 0;
  const auto random = [&] { return mix_bits(state += kGoldenRatio); };
  const auto one_of = [&]<typename T>(std::initializer_list<T> options) {
    return options.begin()[random() % options.size()];
  };
  const auto random_token = [&] { return static_cast<TokenId>(random() % vocabulary); };
  for (int index = 0; index < rows; ++index) {
    const std::vector<float> logits = logits_for(index, vocabulary);
    test.logits.insert(test.logits.end(), logits.begin(), logits.end());
    SampleRow row{.noise_key = random(),
                  .temperature = one_of({0.0F, 1e-6F, 0.3F, 0.7F, 1.0F, 1.0F, 2.0F, 100.0F}),
                  .min_p = one_of({0.0F, 0.0F, 0.0F, 0.05F, 0.5F, 1.0F}),
                  .top_k = one_of({0, 0, 0, 1, 5, 50, vocabulary / 2, 2 * vocabulary}),
                  .top_p = one_of({1.0F, 1.0F, 0.95F, 0.5F, 0.05F, 1e-9F}),
                  .forced_token = index % 11 == 10 ? random_token() : -1,
                  .top_logprobs = one_of({-1, 0, 3, kMaxTopLogprobs}),
                  .first_edit = static_cast<int32_t>(batch.edits.size()),
                  .edit_count = one_of({0, 0, 1, 6})};
    const auto leader = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
    for (int edit = 0; edit < row.edit_count; ++edit) {
      batch.edits.push_back({(leader + edit) % vocabulary, one_of({1.0F, 1.3F}), one_of({0.0F, 2.0F, -INFINITY})});
    }
    if (index % 3 == 0) {
      row.mask = index / 3;
      for (int word = 0; word < ceil_div(vocabulary, 32); ++word) {
        batch.masks.push_back(one_of({0U, ~0U, static_cast<uint32_t>(random())}));
      }
    }
    batch.rows.push_back(row);
  }
  return test;
}

}  // namespace quire::harness
