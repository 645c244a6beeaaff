#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "program/ops.h"
#include "program/retention.h"

namespace quire {

// A row domain: a value has a row for each token of the batch, or only for those whose logits are wanted (there may be
// none).
enum class Rows : uint8_t { tokens, outputs };

// A row-major matrix of activations.
struct ValueInfo {
  int width = 0;
  DType type = DType::f32;
  Rows rows = Rows::tokens;

  // Set where this value is a run of another's columns.
  ValueId parent = kNoValue;
  int first_column = 0;
};

// One layer's keys and values.
struct CacheInfo {
  int kv_heads = 0;
  int head_size = 0;
  DType type = DType::f32;
  Retention retention;
  int latent_size = 0;  // If positive, no values are stored: an entry's value is this many last columns of its key.
  int group = 0;        // Set by group_caches(): an index into Program::cache_groups.
  // Positive in the caches that sparse_ops.h reads, and only in those: there is an entry for every so many positions,
  // in the page of the last of them. It divides kStrideTokens, or is a multiple of that.
  int stride = 0;

  static constexpr int kStrideTokens = 16;

  int value_size() const { return latent_size > 0 ? latent_size : head_size; }
  // How many entries there is room for among kStrideTokens positions.
  constexpr int slots() const { return stride > kStrideTokens ? 1 : kStrideTokens / (stride > 0 ? stride : 1); }
};

// What one recurrent op carries from token to token, in fp32. A piece is contiguous, and its layout is the backend's.
struct StateInfo {
  int pieces = 0;
  int piece_floats = 0;
};

// A run of ops that a batch may ask for: the model, or one of a drafter's passes. Entry points share the weights, the
// cache and the arena, through which one hands values to another. A value's ValueInfo gives its row domain.
struct EntryPoint {
  std::string name;
  size_t first_op = 0;
  size_t end_op = 0;

  // What it reads of the batch.
  bool takes_token_ids = false;
  int position_axes = 0;  // See Batch::positions.

  std::vector<ValueId> inputs;   // They must be in the arena before it runs.
  std::vector<ValueId> outputs;  // It leaves them there, for the sampler, the host or a later pass.
};

// Rows of a checkpoint's matrix to which an adapter may add.
struct AdapterSite {
  std::string module;  // "model.layers.0.mlp.up_proj"
  int module_rows = 0;
  int columns = 0;
  std::vector<int32_t> rows;  // The module's row for each output, or none if that is each row in turn.
  int first_column = 0;       // With the next, the run of columns that this rank has. Unset: all.
  std::optional<int> own_columns;
  bool is_table = false;    // An embedding, whose columns are token ids: `matrix` is the module's transpose.
  TensorPtr matrix;         // The whole module's.
  std::vector<float> bias;  // What the projection has added to each output, if anything.

  int width() const { return rows.empty() ? module_rows : static_cast<int>(rows.size()); }
  int inputs() const { return own_columns.value_or(columns); }
};

// The end of the arena, which holds the LoRA adapters in use. See program/adapters.h.
struct AdapterSpace {
  int slots = 0;  // 0: the program takes no adapters.
  int max_rank = 0;
  DType type = DType::f32;  // Of A and B.
  std::vector<AdapterSite> sites;
  size_t slot_bytes = 0;  // A multiple of 256.
  int end_sites = 0;      // So many last sites are the embeddings' and the head's.
  bool is_part = false;   // The sites are one rank's parts of the modules, and batches bring images of whole modules.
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

  // See entry_points.h. Empty where there is only the model, which runs every op.
  std::vector<EntryPoint> entries;

  AdapterSpace adapters;

  // Set by group_caches(). A page holds one group's caches, and a sequence has a table of pages for each group.
  std::vector<Retention> cache_groups = {Retention{}};

  // Where ranks hold different layers, they agree on these, so that a page id means the same to all.
  size_t least_page_bytes = 0;
  int least_state_pages = 0;

  // The most rows that a batch has in each domain. They must be set before the program is compiled.
  int max_tokens = 0;
  int max_outputs = 0;

  ValueId add_value(const ValueInfo& info);
  const ValueInfo& value(ValueId id) const { return values[static_cast<size_t>(id)]; }
  const CacheInfo& cache(int index) const { return caches[static_cast<size_t>(index)]; }
  const StateInfo& state(int index) const { return states[static_cast<size_t>(index)]; }
  int max_rows(ValueId id) const { return value(id).rows == Rows::tokens ? max_tokens : max_outputs; }
};

// The value that owns the space of which `id` is a view, or `id` itself.
ValueId root_of(const Program& program, ValueId id);
// Where `id` starts among the columns of that value.
int column_in_root(const Program& program, ValueId id);

// Every op, constant, shape and type, as text. Batch limits and addresses are left out, since they change no result.
std::string describe(const Program& program);

}  // namespace quire
