#pragma once

#include <string_view>

#include "program/op_fields.h"

// Attention over a part of the past, and the choice of that part. These ops read caches that have a stride, of which a
// token at position p sees the entries before (p + 1) / stride.
namespace quire {

// Chooses each token's best entries of `cache`, which has one head of keys. An entry's score is the sum over the
// query's heads of weights[h] * relu(query[h] . entry).
//
// With a `block`, each head instead makes a choice of its own among runs of that many entries. A run's score is the
// greatest query[h] . entry of those in sight, and the last `latest` runs that have any come before all others.
//
// `out` is fp32, and has an equal part for each choice: the indices in ascending order, then -1 where there are too few
// to choose from. Of equal scores the lowest index wins. The indices are valid and distinct whatever the scores are.
struct ChooseKeys {
  static constexpr std::string_view kName = "choose_keys";
  static constexpr int kMostChosen = 8192;
  static constexpr int kMostEntries = 1 << 24;  // fp32 holds every index below this.
  int cache = 0;
  int heads = 0;
  int block = 0;
  int latest = 0;
  ValueId query = kNoValue;
  ValueId weights = kNoValue;  // Absent: 1.
  ValueId key = kNoValue;      // If present, each token that ends an entry first stores its row as that entry.
  ValueId out = kNoValue;

  int choices() const { return block > 0 ? heads : 1; }

  void list(Fields& fields) {
    fields.cache(cache);
    fields.setting("heads", heads);
    fields.setting("block", block);
    fields.setting("latest", latest);
    for (ValueId* id : {&query, &weights, &key}) fields.input(*id);
    fields.output(out);
  }
};

// Attention of each token, in one softmax, over the entries of `window_cache` that its retention keeps in sight and
// over entries of `cache`. Either may be absent; if both are there, they have the same heads and type. Query head h
// reads KV head h / (heads / kv_heads). A token that attends to nothing gives zeros.
//
// Without `chosen`, all of `cache` that is in sight counts. Otherwise an index j of it stands for those of the `run`
// entries from j * run that are in sight. With `tail`, only whole runs are chosen, and the entries after the last whole
// one always count.
struct SparseAttention {
  static constexpr std::string_view kName = "sparse_attention";
  static constexpr OpTraits kTraits{.inside_block = true, .mixes_tokens = true};
  int cache = -1;         // It keeps all.
  int window_cache = -1;  // Its stride is 1.
  int heads = 0;
  float scale = 1;
  WeightVector sinks;  // As in Attention.
  int choices = 1;     // In `chosen`: one for all heads, or one for each KV head.
  int run = 1;
  bool tail = false;
  ValueId query = kNoValue;
  ValueId chosen = kNoValue;  // From ChooseKeys.
  ValueId out = kNoValue;

  int either_cache() const { return cache >= 0 ? cache : window_cache; }

  void list(Fields& fields) {
    if (cache >= 0) fields.cache(cache);
    if (window_cache >= 0) fields.cache(window_cache);
    fields.setting("windowed", window_cache >= 0);
    fields.setting("heads", heads);
    fields.setting("scale", scale);
    fields.vector("sinks", sinks);
    fields.setting("choices", choices);
    fields.setting("run", run);
    fields.setting("tail", tail);
    fields.input(query);
    fields.input(chosen);
    fields.output(out);
  }
};

}  // namespace quire
