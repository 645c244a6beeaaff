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

// The ops that one pass runs.
struct Stage {
  size_t first_op = 0;
  size_t end_op = 0;
};

// Rows of a checkpoint's matrix to which an adapter may add.
struct AdapterSite {
  std::string module;  // "model.layers.0.mlp.up_proj"
  int module_rows = 0;
  int columns = 0;
  std::vector<int32_t> rows;  // The module's row for each output, or none if that is each row in turn.

  int width() const { return rows.empty() ? module_rows : static_cast<int>(rows.size()); }
};

// The end of the arena, which holds the LoRA adapters in use. See program/adapters.h.
struct AdapterSpace {
  int slots = 0;  // 0: the program takes no adapters.
  int max_rank = 0;
  DType type = DType::f32;  // Of A and B.
  std::vector<AdapterSite> sites;
  size_t slot_bytes = 0;  // A multiple of 256.
  size_t offset = 0;      // Set by lay_out().

  size_t offset_of(int slot) const { return offset + static_cast<size_t>(slot) * slot_bytes; }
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

  // What a drafter may read: the residual stream before each layer and after the last, and the last one's norm. They
  // are empty where a family does not say.
  std::vector<ValueId> streams;
  ValueId last_hidden = kNoValue;

  // Empty where every pass runs every op. Otherwise the first is the model, and the others are a drafter's, which read
  // what earlier passes left in the arena.
  std::vector<Stage> stages;

  AdapterSpace adapters;

  // Set by group_caches(). A page holds one group's caches, and a sequence has a table of pages for each group.
  std::vector<Retention> cache_groups = {Retention{}};

  // Where ranks hold different layers, they agree on these, so that a page id means the same to all.
  size_t least_page_bytes = 0;
  int least_state_pages = 0;

  // Set by lay_out().
  int max_tokens = 0;
  int max_outputs = 0;
  size_t arena_bytes = 0;

  ValueId add_value(const ValueInfo& info);
  const ValueInfo& value(ValueId id) const { return values[static_cast<size_t>(id)]; }
};

inline std::vector<Stage> stages_of(const Program& program) {
  return program.stages.empty() ? std::vector{Stage{0, program.ops.size()}} : program.stages;
}

// Pointers to the op's fields that name a value, for passes to read or rewrite.
struct Operands {
  std::vector<ValueId*> inputs;
  std::vector<ValueId*> outputs;
};
Operands operands_of(Op& op);

// Every op, constant, shape and type, as text. Batch limits and addresses are left out, since they change no result.
std::string describe(const Program& program);

}  // namespace quire
