#include "models/blocks/sparse/compressed_attention.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/checked.h"
#include "base/error.h"
#include "checkpoint/tensors/arrange.h"
#include "models/blocks/sparse/compressor.h"
#include "models/blocks/sparse/sparse.h"

namespace quire {
namespace {

constexpr std::string_view kHeadsWidth = "the width of the heads";

// Its projections are recorded when it is made, so that those of a layer's compressors become one product. They are in
// fp32, as the maker's are.
class Compressor {
 public:
  Compressor(const Scope& scope, Value x, int size, Compression how)
      : scope_(scope),
        size_(size),
        how_(how),
        values_(in_float32(scope["kv_proj"], x, checked_mul(size, how.chooses ? 2 : 1, kHeadsWidth))),
        gates_(in_float32(scope["gate_proj"], x, values_.width())) {}

  static Value in_float32(const Scope& scope, Value x, int outputs) {
    const TensorPtr weight = scope.matrix(outputs, x.width(), MatrixRole::projection);
    return x.builder->record(Linear{.weights = {weight}, .in = x.id}, outputs, DType::f32);
  }

  // Returns the cache.
  int fill(const NormStyle& style, const Rotations& turns) const {
    const int biases = checked_mul(how_.stride, values_.width(), "the size of a compressor's bias");
    return pool_into_cache(values_, how_.stride,
                           {.overlaps = how_.chooses,
                            .bias = scope_.vector("position_bias", biases),
                            .norm = norm_weight(scope_["kv_norm"], size_, style),
                            .epsilon = style.epsilon,
                            .frequencies = turns.frequencies,
                            .rotation_scale = turns.scale,
                            .gates = gates_.id});
  }

 private:
  Scope scope_;
  int size_;
  Compression how_;
  Value values_;
  Value gates_;
};

Rotations writer_of_rotations(Value rotations) {
  const auto writes = [&](const Op& op) {
    const auto* turns = std::get_if<Rotations>(&op);
    return turns != nullptr && turns->out == rotations.id;
  };
  return std::get<Rotations>(*std::ranges::find_if(rotations.builder->program().ops, writes));
}

int rotated_size(const Config& config, std::string_view key, Value rotations) {
  const int size = config.size(key);
  if (size < rotations.width() || size % 2 != 0) {
    fail("{}: {} is {}, but must be even, and hold the {} numbers that RoPE turns", config.origin(), key, size,
         rotations.width());
  }
  return size;
}

// Each of `groups` runs of x has its own `rank` rows of the matrix.
Value project_groups(const Scope& scope, Value x, int groups, int rank) {
  const int outputs = checked_mul(groups, rank, "the width of the grouped output projection");
  const TensorPtr whole = scope.matrix(outputs, x.width() / groups, MatrixRole::projection);
  if (!whole->column_order().empty()) {
    fail(ErrorKind::unsupported, "{} has its columns out of order (act-order), which a grouped projection cannot read",
         whole->name());
  }
  HeadLinear op{.in = x.id};
  for (int64_t first = 0; first < outputs; first += rank) {
    op.weights.push_back(rank % whole->encoding().scale_rows == 0
                             ? slice_rows(whole, first, rank)
                             : arrange_rows(whole->name(), {whole}, rank,
                                            [first](int64_t row) { return RowPlace{.row = first + row}; }));
  }
  return x.builder->record(std::move(op), outputs);
}

}  // namespace

// Ops of a kind are recorded together, so that a backend can run them as one.
Value compressed_attention(const Decoder& d, const Scope& scope, Value x, Value rotations, Compression compression) {
  const Config& c = d.config;
  Builder& b = d.builder;
  const int heads = c.size("num_attention_heads");
  const int size = rotated_size(c, "head_dim", rotations);
  const int width = checked_mul(heads, size, kHeadsWidth);
  const int groups = c.size("o_groups");
  if (heads % groups != 0) fail("{}: {} heads do not form o_groups = {} equal groups", c.origin(), heads, groups);
  const Scope indexer = scope["compressor.indexer"];
  const int index_heads = compression.chooses ? c.size("index_n_heads") : 0;
  const int index_size = compression.chooses ? rotated_size(c, "index_head_dim", rotations) : 0;

  const Value narrow_query = linear(scope["q_a_proj"], x, c.size("q_lora_rank"));
  const Value key = linear(scope["kv_proj"], x, size);
  std::optional<Compressor> entries;
  std::optional<Compressor> index_keys;
  Value index_weights;
  if (compression.stride > 0) entries.emplace(scope["compressor"], x, size, compression);
  if (compression.chooses) {
    index_keys.emplace(indexer, x, index_size, compression);
    index_weights = Compressor::in_float32(indexer["scorer.weights_proj"], x, index_heads);
  }

  const Value latent = d.normed(scope["q_a_norm"], narrow_query);
  const Value query = linear(scope["q_b_proj"], latent, width);
  Value index_query;
  if (index_keys) {
    index_query = linear(indexer["q_b_proj"], latent, checked_mul(index_heads, index_size, kHeadsWidth));
    index_query = b.record(RotateHeads{.heads = index_heads, .in = index_query.id, .rotations = rotations.id},
                           index_query.width());
  }

  SparseAttention attention{
      .window_cache = b.add_cache(
          {.kv_heads = 1, .head_size = size, .retention = d.window_if(true), .latent_size = size, .stride = 1}),
      .heads = heads,
      .scale = 1 / std::sqrt(static_cast<float>(size)),
      .sinks = scope.vector("sinks", heads)};
  attention.query = b.record(RotateHeads{.cache = attention.window_cache,
                                         .heads = heads,
                                         .normalises = true,
                                         .key_norm = norm_weight(scope["kv_norm"], size, d.style),
                                         .epsilon = d.style.epsilon,
                                         .in = query.id,
                                         .key = key.id,
                                         .rotations = rotations.id},
                             width)
                        .id;
  if (entries) attention.cache = entries->fill(d.style, writer_of_rotations(rotations));
  if (index_keys) {
    const ChooseKeys choice{.cache = index_keys->fill(d.style, writer_of_rotations(rotations)),
                            .heads = index_heads,
                            .query = index_query.id,
                            .weights = index_weights.id};
    attention.chosen = choose_keys(b, choice, c.size("index_topk")).id;
  }

  // The values were turned along with the keys, so the result is turned back by the token's own position.
  const Value turned = b.record(std::move(attention), width);
  const Value mixed =
      b.record(RotateHeads{.heads = heads, .undoes = true, .in = turned.id, .rotations = rotations.id}, width);
  return linear(scope["o_b_proj"], project_groups(scope["o_a_proj"], mixed, groups, c.size("o_lora_rank")), x.width());
}

}  // namespace quire
