#pragma once

#include <limits>
#include <string_view>

#include "base/dtype.h"
#include "program/op_fields.h"
#include "program/op_kinds.h"

namespace quire {

// Mamba-2's recurrence. Head h has a matrix S of [key size][value size], and reads the key and query (B and C) of group
// h / (heads / groups). For each token in turn, with d = clamp(softplus(step[h] + step_bias[h]), min_step, max_step),
//
//   S = exp(-rates[h] * d) * S + d * key * transpose(value)
//   out = (transpose(S) * query + skips[h] * value) * silu(gate)
//
// A backend may work in chunks that start at multiples of kStateSpaceChunk, and round the operands of a chunk's
// products to the inputs' type. A head's piece of state has room for that: S, and the rows of an unfinished chunk.
struct StateSpace {
  static constexpr std::string_view kName = "state_space";
  static constexpr OpTraits kTraits{.inside_block = true, .mixes_tokens = true};
  int state = 0;
  int heads = 0;
  int groups = 0;
  WeightVector rates;
  WeightVector step_bias;
  WeightVector skips;
  float min_step = 0;
  float max_step = std::numeric_limits<float>::infinity();
  ValueId query = kNoValue;
  ValueId key = kNoValue;
  ValueId value = kNoValue;
  ValueId step = kNoValue;
  ValueId gate = kNoValue;
  ValueId out = kNoValue;

  static constexpr int kMaxSize = 256;  // Of a key, and of a value.

  // Each row has its key and value in the inputs' `type`, and two floats.
  static constexpr int piece_floats(int key_size, int value_size, DType type) {
    const int row_bytes = (key_size + value_size) * static_cast<int>(size_of(type)) + 8;
    return key_size * value_size + kStateSpaceChunk / 4 * row_bytes;
  }

  void list(Fields& fields) {
    fields.state(state);
    fields.setting("heads", heads);
    fields.setting("groups", groups);
    fields.vector("rates", rates);
    fields.vector("step_bias", step_bias);
    fields.vector("skips", skips);
    fields.setting("min_step", min_step);
    fields.setting("max_step", max_step);
    for (ValueId* id : {&query, &key, &value, &step, &gate}) fields.input(*id);
    fields.output(out);
  }
};

}  // namespace quire
