#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "program/op_fields.h"
#include "program/op_kinds.h"

// Ops of models whose layers do more than add to one residual stream. Several streams are one value, side by side.
namespace quire {

// The weights of manifold-constrained hyper-connections, in fp32. For n streams,
//
//   logits = scales * (projection * in, after `in` is RMS-normalised as a whole) + biases
//
// `out` starts with n weights for reading, sigmoid(logit) + epsilon. If it is wider, n for writing follow,
// 2 * sigmoid(logit), and then the n by n matrix of balance_streams() in runtime/stream_math.h.
struct WeighStreams {
  static constexpr std::string_view kName = "weigh_streams";
  static constexpr OpTraits kTraits{.never_split = true, .opens_block = true};
  int streams = 0;  // At most kMaxStreams, in each of these ops.
  float norm_epsilon = 0;
  float epsilon = 0;
  int iterations = 0;
  WeightVector projection;  // [a column of out][a column of in]
  WeightVector scales;
  WeightVector biases;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("streams", streams);
    fields.setting("norm_epsilon", norm_epsilon);
    fields.setting("epsilon", epsilon);
    fields.setting("iterations", iterations);
    fields.vector("projection", projection);
    fields.vector("scales", scales);
    fields.vector("biases", biases);
    fields.input(in);
    fields.output(out);
  }
};

// out = the RMS norm, times `norm`, of the streams' sum under their weights for reading. Without weights it is of
// their mean.
struct ReadStreams {
  static constexpr std::string_view kName = "read_streams";
  static constexpr OpTraits kTraits{.never_split = true};
  float epsilon = 0;
  WeightVector norm;
  ValueId in = kNoValue;
  ValueId weights = kNoValue;  // From WeighStreams.
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("epsilon", epsilon);
    fields.vector("norm", norm);
    fields.input(in);
    fields.input(weights);
    fields.output(out);
  }
};

// out = the sum over the streams of sigmoid(gates) * in.
struct GateStreams {
  static constexpr std::string_view kName = "gate_streams";
  static constexpr OpTraits kTraits{.never_split = true};
  ValueId in = kNoValue;
  ValueId gates = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.input(in);
    fields.input(gates);
    fields.output(out);
  }
};

// With `weights`, stream j of out = its weight for writing * added + the sum over i of matrix[i][j] * stream i of in.
// With `gates` instead, it is stream j of in + 2 * sigmoid(gates[j]) * added.
struct WriteStreams {
  static constexpr std::string_view kName = "write_streams";
  static constexpr OpTraits kTraits{.never_split = true};
  ValueId in = kNoValue;
  ValueId added = kNoValue;
  ValueId weights = kNoValue;  // From WeighStreams.
  ValueId gates = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("gated", gates != kNoValue);
    for (ValueId* id : {&in, &added, &weights, &gates}) fields.input(*id);
    fields.output(out);
  }
};

// Stream j of out = sigmoid(sign(s) * sqrt(max(|s|, 1e-6))) * value, where s is the dot product of stream j of `keys`
// and of `queries`, over the square root of its width.
struct MatchStreams {
  static constexpr std::string_view kName = "match_streams";
  static constexpr OpTraits kTraits{.never_split = true};
  ValueId keys = kNoValue;
  ValueId queries = kNoValue;
  ValueId value = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    for (ValueId* id : {&keys, &queries, &value}) fields.input(*id);
    fields.output(out);
  }
};

// Attention of a token over its own earlier residuals. A source's score is the dot product of `query` and its RMS norm.
// out = the RMS norm, times `norm`, of the sources' sum under the softmax of their scores.
struct AttendResiduals {
  static constexpr std::string_view kName = "attend_residuals";
  static constexpr OpTraits kTraits{.never_split = true, .opens_block = true};
  float epsilon = 0;
  WeightVector query;
  WeightVector norm;
  std::vector<ValueId> sources;  // At most kMaxResiduals.
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("epsilon", epsilon);
    fields.vector("query", query);
    fields.vector("norm", norm);
    for (ValueId& source : sources) fields.input(source);
    fields.output(out);
  }
};

// out = a row of each table, side by side. Table h takes row hash % its rows, where the hash is the exclusive or of
// multipliers[k] * the id of the token k places back, for k below lengths[h]. Any token before the sequence, or before
// an earlier `separator`, counts as the separator. The tables stay in the host's memory. The state is one piece, with a
// number for each multiplier.
struct EmbedNgrams {
  static constexpr std::string_view kName = "embed_ngrams";
  static constexpr OpTraits kTraits{.inside_block = true};
  int state = 0;
  int separator = 0;
  std::vector<int64_t> multipliers;  // At most kMaxNgram. A product with an id is from 0 to INT64_MAX.
  std::vector<TensorPtr> tables;     // Of one width.
  std::vector<int32_t> lengths;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.state(state);
    fields.setting("separator", separator);
    for (const int64_t multiplier : multipliers) fields.setting("multiplier", multiplier);
    fields.matrices("tables", tables);
    fields.indices("lengths", lengths);
    fields.token_ids();
    fields.output(out);
  }
};

}  // namespace quire
