#include "models/blocks/latent_attention.h"

#include <cmath>

#include "base/checked.h"
#include "models/blocks/layers.h"
#include "models/blocks/settings.h"

namespace quire {
namespace {

// One head's rows of kv_b_proj, decoded, and transposed if need be: a quantised matrix has no transpose in its
// encoding.
class HeadMatrix final : public Tensor {
 public:
  HeadMatrix(TensorPtr stored, bool transposed, DType type)
      : Tensor(stored->name(), transposed ? stored->columns() : stored->rows(),
               transposed ? stored->rows() : stored->columns(), dense_encoding(type)),
        stored_(std::move(stored)),
        transposed_(transposed) {}

  void read(int64_t first_row, int64_t row_count, Strip& strip) const override {
    const std::vector<float> all = decode_all(*stored_);
    std::vector<float> numbers;
    for (int64_t row = first_row; row < first_row + row_count; ++row) {
      for (int64_t column = 0; column < columns(); ++column) {
        numbers.push_back(all[transposed_ ? column * rows() + row : row * columns() + column]);
      }
    }
    strip = {.rows = row_count, .columns = columns()};
    strip.storage.resize(numbers.size() * size_of(encoding().element));
    narrow(encoding().element, numbers.data(), numbers.size(), strip.storage.data());
    strip.elements = strip.storage;
  }

  void release(int64_t /*first_row*/, int64_t /*rows*/) const override { stored_->release(0, stored_->rows()); }

 private:
  TensorPtr stored_;
  bool transposed_;
};

Value head_linear(Value x, const TensorPtr& expansion, Runs runs, bool transposed) {
  HeadLinear op{.in = x.id};
  int width = 0;
  for (int64_t first = runs.first; first < expansion->rows(); first += runs.period) {
    op.weights.push_back(
        std::make_shared<HeadMatrix>(slice_rows(expansion, first, runs.size), transposed, x.builder->numerics().dtype));
    width = checked_add(width, static_cast<int>(op.weights.back()->rows()), "the width of the latent heads");
  }
  return x.builder->record(std::move(op), width);
}

// For each head, the last `rotated` columns of its run of `source`, then its run of `latent`.
Value join_heads(Value source, int rotated, Value latent, int heads) {
  if (rotated == 0) return latent;
  Shuffle op{.left = source.id, .right = latent.id};
  const int source_size = source.width() / heads;
  const int latent_size = latent.width() / heads;
  for (int head = 0; head < heads; ++head) {
    for (int i = 0; i < rotated; ++i) op.columns.push_back((head + 1) * source_size - rotated + i);
    for (int i = 0; i < latent_size; ++i) op.columns.push_back(source.width() + head * latent_size + i);
  }
  const auto width = static_cast<int>(op.columns.size());
  return source.builder->record(std::move(op), width);
}

}  // namespace

Value latent_heads(const Scope& scope, Value x, const Config& config, const LatentOptions& options) {
  constexpr std::string_view kWhat = "the width of the latent heads";
  Builder& builder = *x.builder;
  const int heads = config.size("num_attention_heads");
  const int rank = config.size("kv_lora_rank");
  const int plain = config.size("qk_nope_head_dim");
  const int rotated = has_setting(config, "qk_rope_head_dim", "0") ? 0 : config.size("qk_rope_head_dim");
  const int value_size = config.size("v_head_dim", std::max(1, x.width() / heads));
  const int query_size = checked_add(plain, rotated, kWhat);
  const int query_width = checked_mul(heads, query_size, kWhat);
  const int expanded_size = checked_add(plain, value_size, kWhat);
  const NormStyle style{.epsilon = options.epsilon};
  const LinearOptions biased{.bias = config.flag("attention_bias", false)};

  const bool is_low_rank = count(config, "q_lora_rank") > 0;
  Value query = is_low_rank ? linear(scope["q_a_proj"], x, config.size("q_lora_rank"), biased)
                            : linear(scope["q_proj"], x, query_width);
  const Value compressed = linear(scope["kv_a_proj_with_mqa"], x, checked_add(rank, rotated, kWhat), biased);
  std::optional<Choice> choice;
  if (is_low_rank) {
    const Value normed = norm(scope["q_a_layernorm"], query, style);
    query = linear(scope["q_b_proj"], normed, query_width);
    if (options.choose) choice = options.choose(normed);
  } else if (options.choose) {
    fail("{}: q_lora_rank is not set, but the indexer reads the compressed query", config.origin());
  }
  const TensorPtr expansion =
      scope["kv_b_proj"].matrix(checked_mul(heads, expanded_size, kWhat), rank, MatrixRole::projection);

  query = join_heads(query, rotated, head_linear(query, expansion, {0, plain, expanded_size}, true), heads);
  const Value latent = norm(scope["kv_a_layernorm"], compressed.columns(0, rank), style);
  const Value key = join_heads(compressed, rotated, latent, 1);

  const int cache =
      builder.add_cache({.kv_heads = 1, .head_size = key.width(), .latent_size = rank, .stride = choice ? 1 : 0});
  query = builder.record(PrepareAttention{.cache = cache,
                                          .heads = heads,
                                          .interleaved = options.interleaved,
                                          .query_growth = options.growth.rate,
                                          .growth_period = options.growth.period,
                                          .growth_offset = options.growth.offset,
                                          .query = query.id,
                                          .key = key.id,
                                          .rotations = options.rotations ? options.rotations->id : kNoValue},
                         query.width());
  const auto scale = static_cast<float>(options.score_factor / std::sqrt(query_size));
  const Value attended =
      choice
          ? attend_to_chosen({.cache = cache, .heads = heads, .scale = scale, .query = query.id}, *choice)
          : builder.record(Attention{.cache = cache, .heads = heads, .scale = scale, .query = query.id}, heads * rank);
  return head_linear(attended, expansion, {plain, value_size, expanded_size}, false);
}

Value latent_attention(const Scope& scope, Value x, const Config& config, const LatentOptions& options) {
  const Value heads = latent_heads(scope, x, config, options);
  return linear(scope["o_proj"], heads, x.width(), {.bias = config.flag("attention_bias", false)});
}

}  // namespace quire
