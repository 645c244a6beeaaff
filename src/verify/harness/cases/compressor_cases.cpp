#include "verify/harness/cases/compressor_cases.h"

#include <cmath>
#include <complex>
#include <numeric>

#include "checkpoint/encodings/encodings.h"
#include "verify/harness/cases/block_cases.h"
#include "verify/harness/cases/draft.h"

namespace quire::harness {
namespace {

constexpr float kEntryEpsilon = 1e-6F;

void normalise_entry(std::span<double> entry, double epsilon, const std::vector<float>& weights) {
  const double squares = std::inner_product(entry.begin(), entry.end(), entry.begin(), 0.0);
  const double deviation = std::sqrt(squares / static_cast<double>(entry.size()) + epsilon);
  for (size_t i = 0; i < entry.size(); ++i) entry[i] *= (weights.empty() ? 1 : weights[i]) / deviation;
}

void turn_last_pairs(std::span<double> entry, const std::vector<std::complex<double>>& turns) {
  const std::span<double> pairs = entry.last(2 * turns.size());
  for (size_t i = 0; i < turns.size(); ++i) {
    const std::complex<double> turned = std::complex(pairs[2 * i], pairs[2 * i + 1]) * turns[i];
    pairs[2 * i] = turned.real();
    pairs[2 * i + 1] = turned.imag();
  }
}

// Gated, normalised and turned, from views of one value in fp32.
Compress whole_compressor(Draft& draft, int size, int stride, bool overlaps, int pairs) {
  Compress op{.state = static_cast<int>(draft.program.states.size()), .stride = stride, .overlaps = overlaps};
  draft.program.states.push_back({op.series(), Compress::kFloatsPerColumn * size});
  const int width = op.series() * size;
  const ValueId both = draft.floats(2 * width);
  op.values = draft.program.add_value({.width = width, .parent = both});
  op.gates = draft.program.add_value({.width = width, .parent = both, .first_column = width});
  op.bias = random_numbers(21, stride * width);
  op.norm = random_numbers(22, size, 0.5F, 1);
  op.epsilon = kEntryEpsilon;
  for (float frequency = 1; std::ssize(op.frequencies) < pairs; frequency *= 0.7F) op.frequencies.push_back(frequency);
  op.rotation_scale = 1.25F;
  return op;
}

Case compress_case(Precision precision, int size, int stride, bool overlaps, int pairs) {
  Draft draft(fmt::format("compress of {} by {}{}", size, stride, overlaps ? ", overlapping" : ""), precision);
  draft.lengths = {2 * stride + 13, 1, stride};
  Compress op = whole_compressor(draft, size, stride, overlaps, pairs);
  op.out = draft.value(size);
  return draft.with(op);
}

Case plain_mean_case(Precision precision) {
  Draft draft("compress to a plain mean", precision);
  draft.lengths = {35, 2};
  draft.program.states = {{1, Compress::kFloatsPerColumn * 22}};
  return draft.with(Compress{.stride = 3, .values = draft.value(22), .out = draft.value(22)});
}

Case undoing_case(Precision precision, int heads, int size, int pairs) {
  Draft draft(fmt::format("rotate_heads back, {} of {}", heads, size), precision);
  const ValueId rotations = draft.rotations(pairs);
  return draft.with(RotateHeads{.heads = heads,
                                .undoes = true,
                                .in = draft.view(draft.value(heads * size + 5), 3, heads * size),
                                .rotations = rotations,
                                .out = draft.value(heads * size)});
}

// All that comes before a layer's attention, which then reads what they stored, and the turning back of its result.
Case compressed_layer_case(Precision precision, DType cache, int heads, int size, int stride) {
  Draft draft(fmt::format("{} heads of {} over a window and groups of {} in {}", heads, size, stride, name_of(cache)),
              precision);
  draft.lengths = {2 * stride + 61, 1, 9};  // Together, too many tokens for a card to split their keys.
  draft.tolerance = 2 * std::max(draft.tolerance, tolerance_of(size_of(cache) == 1 ? DType::i8 : cache));
  const CacheInfo entries{.kv_heads = 1, .head_size = size, .type = cache, .latent_size = size, .stride = stride};
  CacheInfo window = entries;
  window.retention.window = 5;
  window.group = window.stride = 1;
  draft.program.caches = {entries, window};
  draft.program.cache_groups = {{}, window.retention};

  const int pairs = size / 16;
  const ValueId rotations = draft.rotations(pairs);
  const ValueId merged = draft.value((heads + 1) * size);
  const RotateHeads queries{.cache = 1,
                            .heads = heads,
                            .normalises = true,
                            .key_norm = random_numbers(23, size, 0.5F, 1),
                            .epsilon = kEntryEpsilon,
                            .in = draft.view(merged, size, heads * size),
                            .key = draft.view(merged, 0, size),
                            .rotations = rotations,
                            .out = draft.value(heads * size)};
  Compress stored = whole_compressor(draft, size, stride, stride == 4, pairs);
  stored.cache = 0;
  Compress given = whole_compressor(draft, 32, 4, true, 2);
  given.out = draft.value(32);
  draft.program.ops.insert(
      draft.program.ops.end(),
      {RotateHeads{.heads = 3, .in = draft.value(3 * size), .rotations = rotations, .out = draft.value(3 * size)},
       queries, stored, given});
  const SparseAttention attention{.cache = 0,
                                  .window_cache = 1,
                                  .heads = heads,
                                  .scale = 1 / std::sqrt(static_cast<float>(size)),
                                  .sinks = random_numbers(24, heads),
                                  .query = queries.out,
                                  .out = draft.value(heads * size)};
  draft.program.ops.emplace_back(attention);
  return draft.with(RotateHeads{
      .heads = heads, .undoes = true, .in = attention.out, .rotations = rotations, .out = draft.value(heads * size)});
}

Case rooted_route_case(bool by_token) {
  constexpr int kExperts = 256;
  constexpr int kSlots = 6;
  Draft draft(by_token ? "route by token" : "route by the root of softplus", {});
  Route op{.scoring = Scoring::sqrt_softplus,
           .normalise = true,
           .scale = 1.5F,
           .logits = draft.floats(kExperts),
           .out = draft.floats(2 * kSlots)};
  if (!by_token) op.bias = random_numbers(25, kExperts, 0.2F);
  for (int token = 0; by_token && token < kVocabulary; ++token) {
    for (int slot = 0; slot < kSlots; ++slot) op.by_token.push_back(static_cast<float>((token + 67 * slot) % kExperts));
    for (int slot = 0; slot < kSlots; ++slot) op.by_token.push_back(static_cast<float>((token + slot) % 3));
  }
  return draft.with(op);
}

// A backend may run the shared expert first, and route beside its product.
Case shared_expert_case(Precision precision) {
  constexpr int kInner = 256;
  const Encoding dense = dense_encoding(precision.dtype);
  const ExpertShape shape;
  Case test = experts_case("and then a shared one", precision, dense, shape, {});
  Program& program = test.program;
  const auto value = [&](int width) { return program.add_value({width, precision.activations}); };
  const ValueId routed = std::get<Experts>(program.ops.back()).out;
  const Gate gate{.gate = value(kInner), .up = value(kInner), .out = value(kInner)};
  const Linear down{
      .weights = {random_tensor("down", shape.hidden, kInner, dense)}, .in = gate.out, .out = value(shape.hidden)};
  program.ops.insert(program.ops.end(), {gate, down, Add{routed, down.out, value(shape.hidden)}});
  return test;
}

Case quantised_heads_case(Precision precision, const Encoding& encoding, int rows = 128) {
  constexpr int kHeads = 3;
  constexpr int kColumns = 256;
  Draft draft(fmt::format("head_linear in {} with blocks of {}", encoding.name, encoding.block), precision);
  draft.lengths = {40, 1, 5};
  if (precision.dtype != DType::f32) draft.tolerance = tolerance_of(DType::i8);
  HeadLinear op{.in = draft.value(kHeads * kColumns), .out = draft.value(kHeads * rows)};
  for (int head = 0; head < kHeads; ++head) {
    op.weights.push_back(random_tensor(std::to_string(head), rows, kColumns, encoding));
  }
  return draft.with(op);
}

}  // namespace

std::vector<Case> compressor_cases(Precision precision) {
  return {
      compress_case(precision, 512, 4, true, 32),
      compress_case(precision, 70, 128, false, 3),
      plain_mean_case(precision),
      undoing_case(precision, 17, 512, 32),
      undoing_case(precision, 3, 22, 11),
      compressed_layer_case(precision, precision.dtype, 16, 512, 4),
      compressed_layer_case(precision, precision.dtype, 2, 64, 32),
      compressed_layer_case(precision, DType::f8_e4m3, 3, 128, 4),
      rooted_route_case(false),
      rooted_route_case(true),
      shared_expert_case(precision),
      quantised_heads_case(precision, encodings::fp8(ActivationScheme::fp8, 128, 128),
                           768),  // More tiles than a card has multiprocessors.
      quantised_heads_case(precision, encodings::fp8(ActivationScheme::fp8)),
      quantised_heads_case(precision, encodings::kQ80),
  };
}

std::vector<double> compressed_entry(const Compress& op, std::span<const std::vector<double>> inputs) {
  const auto width = static_cast<int>(inputs.back().size() / 2);
  const int size = width / op.series();
  const auto end = static_cast<int>(inputs.size());
  const int first = end - op.stride;
  std::vector<double> entry(size);
  for (int column = 0; column < size; ++column) {
    double total = 0;
    for (int position = op.overlaps ? std::max(first - op.stride, 0) : first; position < end; ++position) {
      const int at = op.overlaps && position >= first ? size + column : column;
      const double weight =
          std::exp(inputs[position][width + at] + (op.bias.empty() ? 0 : op.bias[position % op.stride * width + at]));
      total += weight;
      entry[column] += weight * inputs[position][at];
    }
    entry[column] /= total;
  }
  if (!op.norm.empty()) normalise_entry(entry, op.epsilon, op.norm);
  std::vector<std::complex<double>> turns;
  for (const float frequency : op.frequencies) {
    turns.push_back(std::polar<double>(op.rotation_scale, static_cast<float>(first) * frequency));
  }
  turn_last_pairs(entry, turns);
  return entry;
}

std::vector<double> rotated_heads(const RotateHeads& op, std::vector<double> heads, bool is_key,
                                  std::span<const double> rotations) {
  const size_t pairs = rotations.size() / 2;
  std::vector<std::complex<double>> turns;
  for (size_t i = 0; i < pairs; ++i) turns.emplace_back(rotations[i], (op.undoes ? -1 : 1) * rotations[pairs + i]);
  const size_t size = heads.size() / (is_key ? 1 : op.heads);
  for (size_t first = 0; first < heads.size(); first += size) {
    const std::span<double> head = std::span(heads).subspan(first, size);
    if (is_key || op.normalises) normalise_entry(head, op.epsilon, is_key ? op.key_norm : WeightVector{});
    turn_last_pairs(head, turns);
  }
  return heads;
}

}  // namespace quire::harness
