#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "program/ops.h"
#include "program/retention.h"

namespace quire {

// A value has a row for each token of the batch, or only for those whose logits are wanted (there may be none).
enum class Rows : uint8_t { tokens, outputs };

// A row-major matrix of activations.
struct ValueInfo {
  int width = 0;
  DType type = DType::f32;
  Rows rows = Rows::tokens;

  // Set where this value is a run of another's columns.
  ValueId parent = kNoValue;
  int first_column = 0;

  // Set by lay_out(): row r starts at byte offset + r * stride * size_of(type) of the arena.
  size_t offset = 0;
  int stride = 0;
};

// One layer's keys and values.
struct CacheInfo {
  int kv_heads = 0;
  int head_size = 0;
  DType type = DType::f32;
  Retention retention;
  int latent_size = 0;  // If positive, no values are stored: an entry's value is this many last columns of its key.
  int group = 0;        // Set by group_caches(): an index into Program::cache_groups.

  int value_size() const { return latent_size > 0 ? latent_size : head_size; }
};

// What one recurrent op carries from token to token, in fp32. A piece is contiguous, and its layout is the backend's.
struct StateInfo {
  int pieces = 0;
  int piece_floats = 0;
};

// What a model recorded: ops in order, over a symbolic number of tokens.
struct Program {
  // The --dtype in force. A backend may keep activations wider. Under float32 it must also leave them unquantised and
  // multiply them by exactly decoded weights.
  DType dtype = DType::f32;
  std::vector<ValueInfo> values;
  std::vector<Op> ops;
  std::vector<CacheInfo> caches;
  std::vector<StateInfo> states;
  ValueId logits = kNoValue;  // fp32, [outputs][vocabulary]; in a pooling model, the rows that are pooled.

  // Set by group_caches(). A page holds one group's caches, and a sequence has a table of pages for each group.
  std::vector<Retention> cache_groups = {Retention{}};

  // Set by lay_out().
  int max_tokens = 0;
  int max_outputs = 0;
  size_t arena_bytes = 0;

  ValueId add_value(const ValueInfo& info);
  const ValueInfo& value(ValueId id) const { return values[static_cast<size_t>(id)]; }
};

// Pointers to the op's fields that name a value, for passes to read or rewrite.
struct Operands {
  std::vector<ValueId*> inputs;
  std::vector<ValueId*> outputs;
};
Operands operands_of(Op& op);

// Every op, constant, shape and type, as text. Batch limits and addresses are left out, since they change no result.
std::string describe(const Program& program);

}  // namespace quire
