#include "verify/harness/cases/stream_cases.h"

#include <cmath>

#include "verify/harness/cases/draft.h"

namespace quire::harness {
namespace {

struct StreamDraft : Draft {
  StreamDraft(const std::string& title, Precision precision, int stream_count, int stream_size)
      : Draft(fmt::format("{} of {} streams of {}", title, stream_count, stream_size), precision),
        count(stream_count),
        size(stream_size) {}

  ValueId streams() { return value(count * size); }

  ValueId weigh(ValueId in, bool for_writing) {
    const int width = for_writing ? count * (count + 2) : count;
    const auto seed = static_cast<uint64_t>(in) + 20;
    const ValueId out = floats(width);
    const float spread = 2 / std::sqrt(static_cast<float>(count * size));
    program.ops.emplace_back(WeighStreams{count, 1e-2F, 1e-3F, 5, random_numbers(seed, width * count * size, spread),
                                          random_numbers(seed + 1, width, 0.5F, 1), random_numbers(seed + 2, width), in,
                                          out});
    return out;
  }

  ValueId read(ValueId in, ValueId weights) {
    const ValueId out = value(size);
    program.ops.emplace_back(ReadStreams{1e-2F, random_numbers(30, size, 0.5F, 1), in, weights, out});
    return out;
  }

  ValueId write(ValueId in, ValueId weights) {
    const WriteStreams op{.in = in, .added = value(size), .weights = weights, .out = streams()};
    program.ops.emplace_back(op);
    return op.out;
  }

  int count;
  int size;
};

// The first half of a layer, the second, and the head. Each runs the three ops in another combination.
Case hyper_connection_case(Precision precision, int count, int size, std::vector<int> lengths) {
  StreamDraft draft("hyper-connections", precision, count, size);
  draft.lengths = std::move(lengths);
  ValueId streams = draft.streams();
  for (int half = 0; half < 2; ++half) {
    const ValueId weights = draft.weigh(streams, true);
    draft.read(streams, weights);
    streams = draft.write(streams, weights);
  }
  draft.read(streams, draft.weigh(streams, false));
  return draft;
}

Case separate_ops_case(Precision precision, int count, int size) {
  StreamDraft draft("weighing, writing and reading apart", precision, count, size);
  const ValueId in = draft.streams();
  draft.weigh(in, true);
  draft.write(in, draft.floats(count * (count + 2)));
  draft.read(in, draft.floats(count));
  draft.read(in, kNoValue);
  return draft;
}

Case gated_streams_case(Precision precision, int count, int size) {
  StreamDraft draft("gating and matching", precision, count, size);
  const ValueId gates = draft.view(draft.value(count + 3), 3, count);
  draft.with(GateStreams{draft.streams(), draft.streams(), draft.value(size)});
  draft.with(WriteStreams{.in = draft.streams(), .added = draft.value(size), .gates = gates, .out = draft.streams()});
  const ValueId both = draft.value((count + 1) * size);
  return draft.with(MatchStreams{draft.view(both, 0, count * size), draft.streams(),
                                 draft.view(both, count * size, size), draft.streams()});
}

Case residuals_case(Precision precision, int count, int size) {
  Draft draft(fmt::format("attend_residuals over {} of {}", count, size), precision);
  AttendResiduals op{1e-2F, random_numbers(31, size, 2 / std::sqrt(static_cast<float>(size))),
                     random_numbers(32, size, 0.5F, 1)};
  while (std::ssize(op.sources) < count) op.sources.push_back(draft.value(size));
  op.out = draft.value(size);
  return draft.with(op);
}

// Each of the longer sequences meets the separator, and the first starts with it.
Case ngrams_case(Precision precision, int longest, int width, const Encoding& encoding) {
  Draft draft(fmt::format("embed_ngrams of up to {} tokens, {} wide in {}", longest, width, encoding.name), precision);
  draft.lengths = {45, 1, 2, 40};
  draft.program.caches = {{.kv_heads = 2, .head_size = 32, .type = precision.dtype}};
  draft.program.states = {{.pieces = 3, .piece_floats = 100}, {.pieces = 1, .piece_floats = longest}};
  EmbedNgrams op{.state = 1, .separator = token_at(0, 0)};
  for (int length = 1; length <= longest; ++length) {
    op.multipliers.push_back(INT64_MAX / kVocabulary / length - 12345);
    op.tables.push_back(random_tensor(std::to_string(length), 50 + 7 * length, width, encoding));
    op.lengths.push_back(length);
  }
  op.out = draft.value(longest * width);
  return draft.with(op);
}

}  // namespace

std::vector<Case> stream_cases(Precision precision) {
  return {
      hyper_connection_case(precision, 4, 4096, {3, 1}),
      hyper_connection_case(precision, 4, 7168, {2}),
      hyper_connection_case(precision, 3, 139, {18, 1, 5}),
      hyper_connection_case(precision, 2, 8, {290}),
      separate_ops_case(precision, 4, 520),
      separate_ops_case(precision, 1, 13),
      gated_streams_case(precision, 4, 2560),
      gated_streams_case(precision, 3, 21),
      residuals_case(precision, 9, 7168),
      residuals_case(precision, kMaxResiduals, 37),
      residuals_case(precision, 2, 600),
      ngrams_case(precision, 3, 160, dense_encoding(DType::bf16)),
      ngrams_case(precision, kMaxNgram, 301, dense_encoding(DType::f32)),
  };
}

}  // namespace quire::harness
