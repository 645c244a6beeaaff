#include "models/blocks/sparse/sparse.h"

#include <algorithm>

#include "base/checked.h"
#include "base/json.h"
#include "models/blocks/layers.h"
#include "models/blocks/settings.h"

namespace quire {
namespace {

// Empty where the config lists nothing. A pattern may be a string of initials.
std::vector<std::string> indexer_types(const Config& config, std::string_view key) {
  if (!config.has(key)) return {};
  if (!find_member(config.json(), key)->is_string()) return config.texts(key);
  std::vector<std::string> types;
  for (const char initial : config.text(key)) {
    types.push_back(initial == 'F' ? "full" : initial == 'S' ? "shared" : std::string(1, initial));
  }
  return types;
}

bool is_listed_as_shared(const Config& config, int layer) {
  for (const std::string_view key : {"indexer_types", "index_topk_pattern"}) {
    const std::vector<std::string> types = indexer_types(config, key);
    if (types.empty()) continue;
    if (layer >= std::ssize(types)) fail("{}: {} has no entry for layer {}", config.origin(), key, layer);
    if (types[layer] != "full" && types[layer] != "shared") {
      fail(ErrorKind::unsupported, "{}: {} has '{}', where this family has full and shared", config.origin(), key,
           types[layer]);
    }
    return types[layer] == "shared";
  }
  const int period = std::max(count(config, "index_topk_freq"), 1);
  return std::max(layer - count(config, "index_skip_topk_offset", 2) + 1, 0) % period != 0;
}

}  // namespace

Value choose_keys(Builder& builder, ChooseKeys op, int count) {
  if (count > ChooseKeys::kMostChosen) {
    fail(ErrorKind::unsupported, "the config's indexer keeps {} keys or blocks, and Quire's at most {}", count,
         ChooseKeys::kMostChosen);
  }
  if (op.latest > count) fail("the config's indexer keeps {} blocks, fewer than its {} local ones", count, op.latest);
  return builder.record(op, checked_mul(op.choices(), count, "the width of the indexer's choice"), DType::f32);
}

Value attend_to_chosen(SparseAttention op, const Choice& choice) {
  Builder& builder = *choice.keys.builder;
  const CacheInfo& cache = builder.program().cache(op.cache);
  if (choice.choices != 1 && choice.choices != cache.kv_heads) {
    fail(ErrorKind::unsupported,
         "the config's indexer makes {} choices for {} KV heads; Quire has one, or one for each", choice.choices,
         cache.kv_heads);
  }
  const int count = choice.keys.id == kNoValue ? 0 : choice.keys.width();
  checked_mul(checked_add(count, 2, "the indexer's choice"), choice.run, "the keys that are chosen");
  op.choices = choice.choices;
  op.run = choice.run;
  op.tail = choice.tail;
  op.chosen = choice.keys.id;
  const int width = op.heads * cache.value_size();
  return builder.record(std::move(op), width);
}

bool shares_choice(const Config& config, int layer) {
  const bool shares = is_listed_as_shared(config, layer);
  if (shares && layer == 0) fail("{}: the first layer shares an indexer, but none is before it", config.origin());
  return shares;
}

Chooser lightning_indexer(const Scope& scope, Value x, const Config& config, Value rotations, bool interleaved) {
  const int heads = config.size("index_n_heads");
  const int size = config.size("index_head_dim");
  const int kept = config.size("index_topk");
  if (rotations.width() > size) {
    fail("{}: index_head_dim is {}, less than the {} that are rotated", config.origin(), size, rotations.width());
  }
  // Their scales are positive, and so change no choice.
  const Value weights = linear(scope["weights_proj"], x, heads, {.role = MatrixRole::table});
  const Value projected = linear(scope["wk"], x, size);
  return [=](Value compressed_query) {
    Builder& builder = *x.builder;
    Value query = linear(scope["wq_b"], compressed_query, checked_mul(heads, size, "the width of the indexer's heads"));
    const Value key = norm(scope["k_norm"], projected, {.kind = NormKind::layer, .epsilon = 1e-6F, .bias = true});
    const int cache = builder.add_cache({.kv_heads = 1, .head_size = size, .latent_size = size, .stride = 1});
    query = builder.record(PrepareAttention{.cache = cache,
                                            .heads = heads,
                                            .interleaved = interleaved,
                                            .query = query.id,
                                            .key = key.id,
                                            .rotations = rotations.id},
                           query.width());
    return Choice{
        choose_keys(builder, {.cache = cache, .heads = heads, .query = query.id, .weights = weights.id}, kept)};
  };
}

}  // namespace quire
