#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/tensor.h"

namespace quire {

// An index into Program::values.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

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

enum class Activation : uint8_t { none, silu, gelu_tanh };
enum class NormKind : uint8_t { rms, layer };

// The ops. Each computes in fp32 or wider and rounds once, to its output's type, unless it says otherwise. No output
// overlaps an input. An empty vector or kNoValue means that the part is absent.

// out[t] = table[token of t], or table[position of t]. A Linear may hold the same tensor (tied embeddings).
struct Embed {
  static constexpr std::string_view kName = "embed";
  TensorPtr table;
  bool by_position = false;
  ValueId out = kNoValue;
};

struct Add {
  static constexpr std::string_view kName = "add";
  ValueId left = kNoValue;
  ValueId right = kNoValue;
  ValueId out = kNoValue;
};

// out = normalise(in) * weight + bias. With an addend, sum = in + addend is rounded and stored, and is what is
// normalised.
struct Norm {
  static constexpr std::string_view kName = "norm";
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  std::vector<float> weight;
  std::vector<float> bias;
  ValueId in = kNoValue;
  ValueId addend = kNoValue;
  ValueId sum = kNoValue;
  ValueId out = kNoValue;
};

// y = in * transpose(W) + bias, where W is the rows of `weights` one after another. They share one encoding and one
// column order. out = activation(y); or, if `gated`, there are two weights of one shape and
// out = activation(first half of y) * (second half of y). A backend may round y to the output's type first, if it does
// so at every batch size.
struct Linear {
  static constexpr std::string_view kName = "linear";
  std::vector<TensorPtr> weights;
  std::vector<float> bias;
  Activation activation = Activation::none;
  bool gated = false;
  ValueId in = kNoValue;
  ValueId out = kNoValue;
};

// out = activation(gate) * up. It remains only where the two projections could not be merged.
struct Gate {
  static constexpr std::string_view kName = "gate";
  Activation activation = Activation::silu;
  ValueId gate = kNoValue;
  ValueId up = kNoValue;
  ValueId out = kNoValue;
};

// out[t] = the cosines, then the sines, of float(position of t) * frequencies, in fp32.
struct Rotations {
  static constexpr std::string_view kName = "rotations";
  std::vector<float> frequencies;
  ValueId out = kNoValue;
};

// For each head: RMS-normalises the query and key if there are weights; then, with n frequencies in `rotations`,
// rotates elements i and i + n for every i < n. Writes the query to `out`, and the key and value to the token's place
// in `cache`.
struct PrepareAttention {
  static constexpr std::string_view kName = "prepare_attention";
  int cache = 0;  // An index into Program::caches.
  int heads = 0;
  std::vector<float> query_norm;
  std::vector<float> key_norm;
  float epsilon = 0;
  ValueId query = kNoValue;
  ValueId key = kNoValue;
  ValueId value = kNoValue;
  ValueId rotations = kNoValue;
  ValueId out = kNoValue;
};

// Causal attention of each token over its sequence's entries in `cache`. Query head h reads KV head
// h / (heads / kv_heads). Entries may have been written in this same step, by another sequence that shares the page.
struct Attention {
  static constexpr std::string_view kName = "attention";
  int cache = 0;
  int heads = 0;
  float scale = 1;
  ValueId query = kNoValue;
  ValueId out = kNoValue;
};

// out[i] = in[Batch::outputs[i]]
struct SelectOutputs {
  static constexpr std::string_view kName = "select_outputs";
  ValueId in = kNoValue;
  ValueId out = kNoValue;
};

using Op = std::variant<Embed, Add, Norm, Linear, Gate, Rotations, PrepareAttention, Attention, SelectOutputs>;

std::string_view name_of(const Op& op);

// One layer's keys and values.
struct CacheInfo {
  int kv_heads = 0;
  int head_size = 0;
  DType type = DType::f32;
};

// What a model recorded: ops in order, over a symbolic number of tokens.
struct Program {
  // The --dtype in force. A backend may keep activations wider. Under float32 it must also leave them unquantised and
  // multiply them by exactly decoded weights.
  DType dtype = DType::f32;
  std::vector<ValueInfo> values;
  std::vector<Op> ops;
  std::vector<CacheInfo> caches;
  ValueId logits = kNoValue;  // fp32, [outputs][vocabulary]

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
