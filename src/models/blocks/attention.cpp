#include "models/blocks/attention.h"

#include <cmath>

#include "base/checked.h"
#include "models/blocks/layers.h"

namespace quire {

Value attend(const Scope& scope, Value query, Value key, Value value, const AttentionOptions& options) {
  if (options.heads % options.kv_heads != 0) {
    fail("the config's {} attention heads are not a multiple of its {} KV heads", options.heads, options.kv_heads);
  }
  Builder& builder = *query.builder;
  const int cache = builder.add_cache(options.kv_heads, options.head_size);

  PrepareAttention prepare{.cache = cache, .heads = options.heads, .query = query.id, .key = key.id, .value = value.id};
  if (options.rotations) prepare.rotations = options.rotations->id;
  if (options.qk_norm_epsilon) {
    prepare.query_norm = scope["q_norm"].vector("weight", options.head_size);
    prepare.key_norm = scope["k_norm"].vector("weight", options.head_size);
    prepare.epsilon = *options.qk_norm_epsilon;
  }
  const Value prepared = builder.record(std::move(prepare), query.width());

  const float scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(options.head_size)));
  return builder.record(Attention{.cache = cache, .heads = options.heads, .scale = scale, .query = prepared.id},
                        query.width());
}

Value attention(const Scope& scope, Value x, const AttentionOptions& options) {
  const int query_width = checked_mul(options.heads, options.head_size, "the width of the queries");
  const int key_width = checked_mul(options.kv_heads, options.head_size, "the width of the keys");
  const Value query = linear(scope["q_proj"], x, query_width, {.bias = options.qkv_bias});
  const Value key = linear(scope["k_proj"], x, key_width, {.bias = options.qkv_bias});
  const Value value = linear(scope["v_proj"], x, key_width, {.bias = options.qkv_bias});
  return linear(scope["o_proj"], attend(scope, query, key, value, options), x.width(), {.bias = options.output_bias});
}

}  // namespace quire
