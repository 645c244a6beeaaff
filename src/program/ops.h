#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <variant>
#include <vector>

#include "program/op_fields.h"
#include "program/op_kinds.h"
#include "program/ops/compressor.h"
#include "program/ops/frames.h"
#include "program/ops/sparse.h"
#include "program/ops/sparse_mixer.h"
#include "program/ops/state_space.h"
#include "program/ops/streams.h"

// The ops. Each computes in fp32 or wider and rounds once, to its output's type, unless it says otherwise. No output
// overlaps an input. Each lists its members in list(), with `out` as the last output.
namespace quire {

// out[t] = table[the token, position or segment of t]. A Linear may hold the same tensor (tied embeddings).
struct Embed {
  static constexpr std::string_view kName = "embed";
  TensorPtr table;
  EmbedIndex index = EmbedIndex::token;
  ValueId out = kNoValue;
  int first_row = 0;  // The table is one rank's rows, from this one. An index outside them gives zeros.
  int axis = 0;       // Of the position.

  void list(Fields& fields) {
    fields.matrices("table", {&table, 1});
    fields.setting("index", index);
    fields.setting("first_row", first_row);
    if (axis > 0) fields.setting("axis", axis);
    if (index == EmbedIndex::token) fields.token_ids();
    if (index == EmbedIndex::position) fields.positions(axis + 1);
    if (index == EmbedIndex::segment) fields.sequences();
    fields.output(out);
  }
};

// Brings in rows from the host. Where Batch::feeds[source] has a row for t, out[t] is that row from `first_column`,
// plus in[t] if `adds`. Elsewhere out[t] = in[t], or zero where there is no `in`.
struct Feed {
  static constexpr std::string_view kName = "feed";
  static constexpr OpTraits kTraits{.never_split = true};
  int source = 0;
  int first_column = 0;
  bool adds = false;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("source", source);
    fields.setting("first_column", first_column);
    fields.setting("adds", adds);
    fields.sequences();
    fields.input(in);
    fields.output(out);
  }
};

struct Add {
  static constexpr std::string_view kName = "add";
  static constexpr OpTraits kTraits{.elementwise = true};
  ValueId left = kNoValue;
  ValueId right = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.input(left);
    fields.input(right);
    fields.output(out);
  }
};

// out = soft_cap(in * factor), where soft_cap(x) = cap * tanh(x / cap), or x if the cap is 0. The types may differ.
struct Scale {
  static constexpr std::string_view kName = "scale";
  static constexpr OpTraits kTraits{.elementwise = true};
  float factor = 1;
  float cap = 0;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("factor", factor);
    fields.setting("cap", cap);
    fields.input(in);
    fields.output(out);
  }
};

// out[c] = in[c] * scales[c] + shifts[c], kept from `low` to `high`. NaN stays NaN.
struct Affine {
  static constexpr std::string_view kName = "affine";
  WeightVector scales;  // Absent: 1.
  WeightVector shifts;  // Absent: 0.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.vector("scales", scales);
    fields.vector("shifts", shifts);
    fields.setting("low", low);
    fields.setting("high", high);
    fields.input(in);
    fields.output(out);
  }
};

// out[c] = column columns[c] of `left` and `right` side by side.
struct Shuffle {
  static constexpr std::string_view kName = "shuffle";
  std::vector<int32_t> columns;
  ValueId left = kNoValue;
  ValueId right = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.indices("columns", columns);
    fields.input(left);
    fields.input(right);
    fields.output(out);
  }
};

// out = normalise(in) * weight + bias, where each of `groups` equal runs of columns is normalised on its own. With an
// addend, sum = in + addend is rounded and stored, and is what is normalised.
struct Norm {
  static constexpr std::string_view kName = "norm";
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  int groups = 1;
  WeightVector weight;  // As wide as the whole row, as is the bias.
  WeightVector bias;
  ValueId in = kNoValue;
  ValueId addend = kNoValue;
  ValueId sum = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("kind", kind);
    fields.setting("epsilon", epsilon);
    fields.setting("groups", groups);
    fields.vector("weight", weight);
    fields.vector("bias", bias);
    fields.input(in);
    fields.input(addend);
    fields.output(sum);
    fields.output(out);
  }
};

// y = in * transpose(W) + bias, where W is the rows of `weights` one after another. They share one encoding and one
// column order. out = activation(y); or, if `gated`, there are two weights of one shape and
// out = activation(first half of y) * (second half of y). A backend may round y to the output's type first, if it does
// so at every batch size.
struct Linear {
  static constexpr std::string_view kName = "linear";
  std::vector<TensorPtr> weights;
  WeightVector bias;
  Activation activation = Activation::none;
  bool gated = false;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.matrices("weights", weights);
    fields.vector("bias", bias);
    fields.setting("activation", activation);
    fields.setting("gated", gated);
    fields.input(in);
    fields.output(out);
  }
};

// Adds each token's LoRA adapter to what projections of `in` gave. For each target y = base + B * (scale * A * in),
// with A, B and the scale from the slot of the token's sequence (program/adapters.h); y = base where it has none, or
// none for this target. `out` is activation(y) for one target after another; or, if `gated`, there are two of one width
// and out = activation(first y) * (second y). A backend may round scale * A * in to the type of `in`.
// Under DoRA, y is then multiplied by a gain and a shift is added. After an Embed there is no `in`: it stands for a row
// that is 1 at the token's id and 0 elsewhere.
struct Adapt {
  static constexpr std::string_view kName = "adapt";
  struct Target {
    int index = 0;  // Into AdapterSpace::sites.
    ValueId base = kNoValue;
  };
  std::vector<Target> targets;
  Activation activation = Activation::none;  // One that fits in a Linear.
  bool gated = false;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("activation", activation);
    fields.setting("gated", gated);
    if (in == kNoValue) fields.token_ids();
    fields.input(in);
    for (Target& target : targets) fields.input(target.base);
    fields.output(out);
  }
};

// `in` and `out` are cut into one equal run for each weight. A run of `out` is that weight times the first columns of
// the same run of `in`. The weights have one shape and one encoding, and their columns are in order.
struct HeadLinear {
  static constexpr std::string_view kName = "head_linear";
  static constexpr OpTraits kTraits{.inside_block = true};
  std::vector<TensorPtr> weights;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.matrices("weights", weights);
    fields.input(in);
    fields.output(out);
  }
};

// out = activation(gate) * up. Where `gate` is narrower, each of its columns serves an equal run of `up`.
struct Gate {
  static constexpr std::string_view kName = "gate";
  static constexpr OpTraits kTraits{.inside_block = true};
  Activation activation = Activation::silu;
  ValueId gate = kNoValue;
  ValueId up = kNoValue;  // Absent: 1.
  ValueId out = kNoValue;
  GateLimit limit;  // If set, it gives the product, and `gate` and `up` are equally wide.

  void list(Fields& fields) {
    fields.setting("activation", activation);
    if (limit.is_set()) {
      fields.setting("limiting", limit.kind);
      fields.setting("limit", limit.gate);
      fields.setting("up_limit", limit.up);
    }
    fields.input(gate);
    fields.input(up);
    fields.output(out);
  }
};

// Chooses each token's experts from fp32 logits. An expert's score is scoring(logits), and its rank is decided by
// score + bias; of equals the lowest index wins. With groups, only experts of the `kept_groups` best equal runs may be
// chosen, a run's rank being the sum of its `group_leaders` (1 or 2) best. A chosen expert's weight is its score, over
// the chosen scores' sum + 1e-20 if `normalise`, times `scale` and its entry of `expert_scales`.
//
// `out` is fp32: the chosen indices, best first, and then their weights. The indices are valid and distinct whatever
// the logits hold; a logit that is NaN makes the token's weights NaN.
//
// With `by_token`, nothing is ranked. It has a row as wide as `out` for each token id: the distinct experts to choose,
// and then what the score of each is multiplied by.
struct Route {
  static constexpr std::string_view kName = "route";
  static constexpr OpTraits kTraits{.never_split = true};
  Scoring scoring = Scoring::softmax;
  WeightVector bias;
  int groups = 1;
  int kept_groups = 1;
  int group_leaders = 1;
  bool normalise = false;
  float scale = 1;
  WeightVector expert_scales;
  ValueId logits = kNoValue;
  ValueId out = kNoValue;
  WeightVector by_token;

  void list(Fields& fields) {
    fields.setting("scoring", scoring);
    fields.vector("bias", bias);
    fields.setting("groups", groups);
    fields.setting("kept_groups", kept_groups);
    fields.setting("group_leaders", group_leaders);
    fields.setting("normalise", normalise);
    fields.setting("scale", scale);
    fields.vector("expert_scales", expert_scales);
    if (!by_token.empty()) {
      fields.vector("by_token", by_token);
      fields.token_ids();
    }
    fields.input(logits);
    fields.output(out);
  }
};

// out = the sum of weight * down(activation(gate(in)) * up(in)) over a token's experts, in any fixed order. A
// backend may round after each projection, if it does so at every batch size. All gates and ups share one encoding,
// and all downs one. Experts without gates are down(activation(up(in))).
struct Experts {
  static constexpr std::string_view kName = "experts";
  struct Expert {
    TensorPtr gate;
    TensorPtr up;
    TensorPtr down;
    WeightVector gate_up_bias;  // The gate's, then the up's.
    WeightVector down_bias;

    std::vector<TensorPtr> gate_and_up() const { return gate ? std::vector{gate, up} : std::vector{up}; }
  };
  std::vector<Expert> experts;
  Activation activation = Activation::silu;  // silu or gelu_tanh with gates, and relu_squared without.
  GateLimit limit;                           // If set, it gives the gated product.
  bool weigh_input = false;                  // The weight multiplies the expert's input rather than its output.
  ValueId in = kNoValue;
  ValueId routes = kNoValue;  // From Route.
  ValueId out = kNoValue;
  int first_expert = 0;  // These are one rank's experts, from this one. A route to any other adds nothing.

  bool has_gates() const { return experts.front().gate != nullptr; }

  void list(Fields& fields) {
    fields.setting("count", experts.size());
    for (const Expert& expert : experts) {
      if (expert.gate) fields.matrices("gate", {&expert.gate, 1});
      fields.matrices("up", {&expert.up, 1});
      fields.matrices("down", {&expert.down, 1});
      fields.vector("gate_up_bias", expert.gate_up_bias);
      fields.vector("down_bias", expert.down_bias);
      if (&expert == &experts.front()) fields.begin_repeats();
    }
    fields.end_repeats();
    fields.setting("activation", activation);
    fields.setting("limit", limit.gate);
    if (limit.kind > Limiting::shifted) {
      fields.setting("limiting", limit.kind);
      fields.setting("up_limit", limit.up);
    }
    fields.setting("weigh_input", weigh_input);
    fields.setting("first_expert", first_expert);
    fields.input(in);
    fields.input(routes);
    fields.output(out);
  }
};

// out[t] = scale times the cosines, then the sines, of float(position of t) * frequencies, in fp32. With `axes`, a
// position has three (time, height and width), and frequency i takes the one on axes[i].
struct Rotations {
  static constexpr std::string_view kName = "rotations";
  static constexpr OpTraits kTraits{.never_split = true};
  std::vector<float> frequencies;
  float scale = 1;
  ValueId out = kNoValue;
  std::vector<int32_t> axes;

  void list(Fields& fields) {
    fields.table("frequencies", frequencies);
    fields.setting("scale", scale);
    fields.indices("axes", axes);
    fields.positions(axes.empty() ? 1 : 3);
    fields.output(out);
  }
};

// For each head: RMS-normalises the query and key if there are weights; then, with n frequencies in `rotations`,
// rotates elements i and i + n, or 2i and 2i + 1 if `interleaved`, for every i < n. Writes the query to `out`, and the
// key and value to the token's place in `cache`. A latent cache takes no value, and a layer that reads an earlier
// layer's cache gives neither key nor value.
struct PrepareAttention {
  static constexpr std::string_view kName = "prepare_attention";
  int cache = 0;  // An index into Program::caches.
  int heads = 0;
  WeightVector query_norm;
  WeightVector key_norm;
  float epsilon = 0;
  bool interleaved = false;
  // With a period, the query is also multiplied by 1 + growth * ln(1 + floor((position + offset) / period)).
  float query_growth = 0;
  int growth_period = 0;
  int growth_offset = 0;
  ValueId query = kNoValue;
  ValueId key = kNoValue;
  ValueId value = kNoValue;
  ValueId rotations = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.cache(cache);
    fields.setting("heads", heads);
    fields.vector("query_norm", query_norm);
    fields.vector("key_norm", key_norm);
    fields.setting("epsilon", epsilon);
    fields.setting("interleaved", interleaved);
    fields.setting("query_growth", query_growth);
    fields.setting("growth_period", growth_period);
    fields.setting("growth_offset", growth_offset);
    for (ValueId* id : {&query, &key, &value, &rotations}) fields.input(*id);
    fields.output(out);
  }
};

// Attention of each token over those of its sequence's entries in `cache` that the cache's retention keeps in sight,
// up to its own or, if `bidirectional`, up to the sequence's last. Query head h reads KV head h / (heads / kv_heads).
// Entries may have been written in this same step, by another sequence that shares the page.
struct Attention {
  static constexpr std::string_view kName = "attention";
  static constexpr OpTraits kTraits{.inside_block = true, .mixes_tokens = true};
  int cache = 0;
  int heads = 0;
  float scale = 1;
  float soft_cap = 0;          // Of the scaled scores, as in Scale.
  WeightVector sinks;          // For each head, one more score in the softmax, whose value is zero.
  bool bidirectional = false;  // Up to the last of the sequence's run in the batch, or as far as a window reaches.
  ValueId query = kNoValue;
  ValueId out = kNoValue;
  bool media_both_ways = false;  // It is bidirectional for the tokens from BatchSequence::both_ways_from.
  int source_rows = 0;           // If positive, it attends to all of the sequence's source instead; see source.h.
  // Added to each scaled score, by how far the key lies after the query. Each head has a run for the distances from
  // -reach to reach, whose ends serve all that lie further.
  WeightVector distance_bias;

  void list(Fields& fields) {
    fields.cache(cache);
    fields.setting("heads", heads);
    fields.setting("scale", scale);
    fields.setting("soft_cap", soft_cap);
    fields.vector("sinks", sinks);
    fields.setting("bidirectional", bidirectional);
    if (media_both_ways) fields.setting("media_both_ways", true);
    if (source_rows > 0) fields.setting("source_rows", source_rows);
    if (!distance_bias.empty()) fields.vector("distance_bias", distance_bias);
    fields.input(query);
    fields.output(out);
  }
};

// out[t][c] = activation(bias[c] + sum over j of weights[c][j] * in[t - taps + 1 + j][c]). The state is the last
// taps - 1 inputs, in pieces of kChannels columns.
struct ShortConvolution {
  static constexpr std::string_view kName = "short_convolution";
  static constexpr int kChannels = kConvolutionChannels;
  int state = 0;  // An index into Program::states.
  int taps = 0;
  WeightVector weights;
  ValueId in = kNoValue;
  ValueId out = kNoValue;
  WeightVector bias;
  Activation activation = Activation::silu;  // silu or none

  void list(Fields& fields) {
    fields.state(state);
    fields.setting("taps", taps);
    fields.vector("weights", weights);
    if (!bias.empty()) fields.vector("bias", bias);
    if (activation != Activation::silu) fields.setting("activation", activation);
    fields.input(in);
    fields.output(out);
  }
};

// The gated delta rule. Value head h has a piece of state S, [key_size][value size], and reads the query and key of
// head h / (value_heads / key_heads), each times 1 / sqrt(its sum of squares + 1e-6). Then for each token in turn
//
//   row i of S *= exp(-rates[h] * softplus(decay + decay_bias))
//   S += key * transpose(sigmoid(beta) * (value - transpose(S) * key))
//   out = transpose(S) * query / sqrt(key_size)
//
// `decay` and its bias have a column for each value head, or for each row of each value head's S. With a negative
// `decay_floor`, the first factor is exp(decay_floor * sigmoid(rates[h] * (decay + decay_bias))) instead.
struct DeltaRule {
  static constexpr std::string_view kName = "delta_rule";
  static constexpr OpTraits kTraits{.inside_block = true, .mixes_tokens = true};
  int state = 0;
  int key_heads = 0;
  int value_heads = 0;
  WeightVector rates;
  WeightVector decay_bias;
  ValueId query = kNoValue;
  ValueId key = kNoValue;
  ValueId value = kNoValue;
  ValueId decay = kNoValue;
  ValueId beta = kNoValue;
  ValueId out = kNoValue;
  float decay_floor = 0;

  void list(Fields& fields) {
    fields.state(state);
    fields.setting("key_heads", key_heads);
    fields.setting("value_heads", value_heads);
    fields.vector("rates", rates);
    fields.vector("decay_bias", decay_bias);
    if (decay_floor < 0) fields.setting("decay_floor", decay_floor);
    for (ValueId* id : {&query, &key, &value, &decay, &beta}) fields.input(*id);
    fields.output(out);
  }
};

// out[t] = in[t + BatchSequence::row_shift], where an earlier pass may have left `in`.
struct Gather {
  static constexpr std::string_view kName = "gather";
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.sequences();
    fields.input(in);
    fields.output(out);
  }
};

// Makes one value of the `in` that each of `ranks` holds: their sum, taken in that order in fp32, or else the parts
// side by side, cut off at the width of `out`. Each of those ranks runs the same op. `out` is not a view.
struct Combine {
  static constexpr std::string_view kName = "combine";
  std::vector<int> ranks;
  bool sums = true;
  bool first_only = false;  // Only the first of the ranks needs `out`, and the others' may hold anything.
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.indices("ranks", ranks);
    fields.setting("sums", sums);
    fields.setting("first_only", first_only);
    fields.input(in);
    fields.output(out);
  }
};

// Sends `in` to the rank `peer`, and receives `out` from it. Either may be absent, and neither is a view.
struct Handover {
  static constexpr std::string_view kName = "handover";
  int peer = 0;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("peer", peer);
    fields.input(in);
    fields.output(out);
  }
};

// out[i] = in[Batch::outputs[i]]
struct SelectOutputs {
  static constexpr std::string_view kName = "select_outputs";
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.input(in);
    fields.output(out);
  }
};

// out[i] = the rows of `in` that end with row Batch::outputs[i], side by side, as many as fill it. A row before the
// batch's first is the first.
struct MergeRows {
  static constexpr std::string_view kName = "merge_rows";
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.input(in);
    fields.output(out);
  }
};

using Op = std::variant<Embed, Feed, Add, Scale, Affine, Shuffle, Norm, WeighStreams, ReadStreams, GateStreams,
                        WriteStreams, MatchStreams, AttendResiduals, EmbedNgrams, Linear, Adapt, HeadLinear, Gate,
                        Route, SparseMixer, Experts, Rotations, PrepareAttention, Attention, RotateHeads, Compress,
                        ChooseKeys, SparseAttention, ShortConvolution, DeltaRule, StateSpace, Gather, Combine, Handover,
                        SelectOutputs, FrameConvolution, NearAttention, MergeRows>;

std::string_view name_of(const Op& op);
OpTraits traits_of(const Op& op);
void list_fields(Op& op, Fields& fields);

// Pointers to the op's fields that name a value, for passes to read or rewrite. Absent ones are left out.
struct Operands {
  std::vector<ValueId*> inputs;
  std::vector<ValueId*> outputs;
  std::vector<int*> caches;
  int* state = nullptr;
};
Operands operands_of(Op& op);

// All that an op reads and writes.
struct OpUses {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<int> caches;
  int state = -1;
  bool token_ids = false;
  int position_axes = 0;
  bool sequences = false;

  // Such an op finds a token by its row, or looks at other tokens, so it cannot run on the output rows alone.
  bool needs_every_token() const {
    return token_ids || position_axes > 0 || sequences || !caches.empty() || state >= 0;
  }
};
OpUses uses_of(const Op& op);

}  // namespace quire
