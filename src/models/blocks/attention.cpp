#include "models/blocks/attention.h"

#include <cmath>

#include "base/checked.h"

namespace quire {
namespace {

WeightVector head_norm(const Scope& scope, const AttentionOptions& options) {
  if (options.qk_norm == QkNorm::by_head) return norm_weight(scope, options.head_size, options.norm);
  return std::vector(options.qk_norm == QkNorm::unweighted ? options.head_size : 0, 1.0F);
}

void check_groups(const AttentionOptions& options) {
  if (options.heads % options.kv_heads != 0) {
    fail("the config's {} attention heads are not a multiple of its {} KV heads", options.heads, options.kv_heads);
  }
}

// `prepare` names the cache and the inputs.
Value prepare_and_attend(const Scope& scope, Builder& builder, PrepareAttention prepare,
                         const AttentionOptions& options) {
  prepare.heads = options.heads;
  prepare.query_norm = head_norm(scope[options.query_norm_name], options);
  prepare.epsilon = options.norm.epsilon;
  prepare.interleaved = options.interleaved;
  prepare.query_growth = options.growth.rate;
  prepare.growth_period = options.growth.period;
  prepare.growth_offset = options.growth.offset;
  if (options.rotations) prepare.rotations = options.rotations->id;

  Attention op{.cache = prepare.cache,
               .heads = options.heads,
               .scale = static_cast<float>(options.scale.value_or(1 / std::sqrt(options.head_size))),
               .soft_cap = options.soft_cap,
               .bidirectional = options.bidirectional,
               .media_both_ways = options.media_both_ways};
  if (options.sinks) op.sinks = scope.vector(options.sinks_name, options.heads);
  op.distance_bias = options.distance_bias;
  op.query = builder.record(std::move(prepare), options.query_width()).id;
  if (options.choice) {
    return attend_to_chosen(
        {.cache = op.cache, .heads = op.heads, .scale = op.scale, .sinks = op.sinks, .query = op.query},
        *options.choice);
  }
  return builder.record(std::move(op), options.query_width());
}

}  // namespace

int AttentionOptions::query_width() const { return checked_mul(heads, head_size, "the width of the queries"); }
int AttentionOptions::key_width() const { return checked_mul(kv_heads, head_size, "the width of the keys"); }
int AttentionOptions::fused_width() const {
  return checked_add(query_width(), checked_mul(2, key_width(), "the width of the keys"), "the width of the heads");
}

Heads project_heads(const Scope& scope, Value x, const AttentionOptions& options) {
  return {linear(scope["q_proj"], x, options.query_width(), {.bias = options.qkv_bias}),
          linear(scope["k_proj"], x, options.key_width(), {.bias = options.qkv_bias}),
          linear(scope["v_proj"], x, options.key_width(), {.bias = options.qkv_bias})};
}

Heads split_heads(const FusedProjection& all, const AttentionOptions& options, int groups) {
  check_groups(options);
  const int queries = options.query_width() / groups;
  const int keys = options.key_width() / groups;
  const int period = options.fused_width() / groups;
  return {all.part({0, queries, period}), all.part({queries, keys, period}), all.part({queries + keys, keys, period})};
}

Value attend(const Scope& scope, Heads heads, const AttentionOptions& options) {
  check_groups(options);
  if (options.qk_norm == QkNorm::whole) {
    heads.query = norm(scope[options.query_norm_name], heads.query, options.norm);
    heads.key = norm(scope[options.key_norm_name], heads.key, options.norm);
  }
  Builder& builder = *heads.query.builder;
  const int cache = builder.add_cache({.kv_heads = options.kv_heads,
                                       .head_size = options.head_size,
                                       .retention = options.retention,
                                       .stride = options.choice ? 1 : 0});
  return prepare_and_attend(scope, builder,
                            {.cache = cache,
                             .key_norm = head_norm(scope[options.key_norm_name], options),
                             .query = heads.query.id,
                             .key = heads.key.id,
                             .value = heads.value.id},
                            options);
}

Value attend_to(const Scope& scope, Value query, int cache, const AttentionOptions& options) {
  return prepare_and_attend(scope, *query.builder, {.cache = cache, .query = query.id}, options);
}

Value attention(const Scope& scope, Value x, const AttentionOptions& options) {
  const Value attended = attend(scope, project_heads(scope, x, options), options);
  return linear(scope["o_proj"], attended, x.width(), {.bias = options.output_bias});
}

}  // namespace quire
