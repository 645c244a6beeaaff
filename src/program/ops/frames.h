#pragma once

#include <string_view>

#include "program/op_fields.h"

// Ops of towers in which a token reads the rows just before its own. They keep nothing from pass to pass, so a sequence
// must lie whole in its batch, as a frame does. Rows before a sequence's first play no part.
namespace quire {

// out[t][c] = sum over d < taps of weights[d][c] * in[t - d][c]
struct FrameConvolution {
  static constexpr std::string_view kName = "frame_convolution";
  int taps = 0;
  WeightVector weights;
  ValueId in = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("taps", taps);
    fields.vector("weights", weights);
    fields.sequences();
    fields.input(in);
    fields.output(out);
  }
};

// Attention of token t over the tokens t - d, for d < reach. A head's score is its part of
// query[t] * (key[t - d] + distance_keys[d]), softly capped as in Scale. All four values have one width.
struct NearAttention {
  static constexpr std::string_view kName = "near_attention";
  static constexpr int kMostReach = 32;
  int heads = 0;
  int reach = 0;
  float soft_cap = 0;  // Positive.
  WeightVector distance_keys;
  ValueId query = kNoValue;
  ValueId key = kNoValue;
  ValueId value = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("heads", heads);
    fields.setting("reach", reach);
    fields.setting("soft_cap", soft_cap);
    fields.vector("distance_keys", distance_keys);
    fields.sequences();
    for (ValueId* id : {&query, &key, &value}) fields.input(*id);
    fields.output(out);
  }
};

}  // namespace quire
