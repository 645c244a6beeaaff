#pragma once

#include <string_view>

#include "program/op_fields.h"

namespace quire {

// Chooses each token's experts from fp32 logits, one after another, and gives them as Route does. Each is the best of
// those that are left, and of equals the lowest. Its weight is its softmax among those left whose logit x is near its
// own: best - x is at most `margin` times the greater of |x| and best.
struct SparseMixer {
  static constexpr std::string_view kName = "sparse_mixer";
  static constexpr OpTraits kTraits{.never_split = true};
  float margin = 0;
  ValueId logits = kNoValue;
  ValueId out = kNoValue;

  void list(Fields& fields) {
    fields.setting("margin", margin);
    fields.input(logits);
    fields.output(out);
  }
};

}  // namespace quire
