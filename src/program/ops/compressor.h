#pragma once

#include <string_view>
#include <vector>

#include "program/op_fields.h"

// The ops around attention over compressed entries. Their RoPE turns the last 2n numbers of a head, as n pairs of
// neighbours.
namespace quire {

// Pools each group of `stride` tokens into one entry. Column c of the entry is the mean of the group's values[c],
// weighted by the softmax over its tokens of gates[c] + bias[the token's place in the group][c]. If `overlaps`, the
// inputs and the bias are two entries wide: the second half serves the token's own group, and the first half joins the
// softmax of the next. The entry is then RMS-normalised if there is a `norm`, and turned by the group's first position.
//
// The token that ends a group puts its entry in `cache`, whose stride is the same, or in its row of `out`, whose other
// rows are zero. The state is the unfinished softmax of each entry that has been begun: one piece for each, or two.
struct Compress {
  static constexpr std::string_view kName = "compress";
  static constexpr OpTraits kTraits{.never_split = true};
  static constexpr int kFloatsPerColumn = 3;  // Of a piece.
  int state = 0;
  int cache = -1;  // None.
  int stride = 1;
  bool overlaps = false;
  WeightVector bias;
  WeightVector norm;
  float epsilon = 0;
  std::vector<float> frequencies;  // As in Rotations, as is the next.
  float rotation_scale = 1;
  ValueId values = kNoValue;
  ValueId gates = kNoValue;  // Absent: 0.
  ValueId out = kNoValue;    // May be absent.

  int series() const { return overlaps ? 2 : 1; }

  void list(Fields& fields) {
    fields.state(state);
    if (cache >= 0) fields.cache(cache);
    fields.setting("stride", stride);
    fields.setting("overlaps", overlaps);
    fields.vector("bias", bias);
    fields.vector("norm", norm);
    fields.setting("epsilon", epsilon);
    fields.table("frequencies", frequencies);
    fields.setting("rotation_scale", rotation_scale);
    fields.input(values);
    fields.input(gates);
    fields.output(out);
  }
};

// Turns each head of `in` by `rotations`, or back by them if `undoes`. If `normalises`, each is first RMS-normalised,
// with no weights. A `key`, which is one more head, is normalised with `key_norm`, turned, and put in the token's place
// in the latent `cache`.
struct RotateHeads {
  static constexpr std::string_view kName = "rotate_heads";
  static constexpr OpTraits kTraits{.inside_block = true};
  int cache = -1;  // None, where there is no key.
  int heads = 0;
  bool normalises = false;
  bool undoes = false;
  WeightVector key_norm;
  float epsilon = 0;
  ValueId in = kNoValue;
  ValueId key = kNoValue;
  ValueId rotations = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    if (cache >= 0) fields.cache(cache);
    fields.setting("heads", heads);
    fields.setting("normalises", normalises);
    fields.setting("undoes", undoes);
    fields.vector("key_norm", key_norm);
    fields.setting("epsilon", epsilon);
    for (ValueId* id : {&in, &key, &rotations}) fields.input(*id);
    fields.output(out);
  }
};

}  // namespace quire
