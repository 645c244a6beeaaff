#include <algorithm>

#include "backend/cpu/ops/cached_entries.h"
#include "runtime/kernels/sparse_rules.h"

namespace quire::cpu {
namespace {

// A token's list of keys is cut into parts of one size, whose results are merged in order as Attention's segments are.
class SparseAttentionKernel {
 public:
  SparseAttentionKernel(const SparseAttention& op, KernelBuilder& builder, const TierKernels& inner)
      : op_(op),
        inner_(inner),
        rule_(key_rule_of(op, builder.program)),
        layout_(cache_layout(builder, op.either_cache())),
        window_layout_(cache_layout(builder, rule_.windowed ? op.window_cache : op.cache)),
        sums_layout_{.value_size = layout_.value_size, .padded_size = layout_.padded_size},
        query_(builder.matrix(op.query)),
        chosen_(builder.matrix(op.chosen)),
        out_(builder.matrix(op.out)),
        sinks_(builder.constant(op.sinks)),
        group_(op.heads / layout_.kv_heads),
        lanes_(round_up(group_, kTile)),
        row_floats_(layout_.row_size() + kTile),
        partial_floats_(ptrdiff_t{group_} * (layout_.padded_size + kTile)),
        thread_floats_(2 * partial_floats_ + (row_floats_ + kPartKeys + 2) * lanes_ + 2 * row_floats_ * kPartKeys) {
    const auto floats = static_cast<size_t>(threads_of(builder) * thread_floats_ + kPartialFloats);
    partials_ = reinterpret_cast<float*>(builder.scratch(sizeof(float) * floats));
  }

  void operator()(const ForwardPass& pass) const {
    const int items = pass.tokens * layout_.kv_heads;
    const bool is_split =
        items < 2 * pass.pool.threads() && most_parts(pass) * partial_floats_ * items <= kPartialFloats;
    const int parts = is_split ? most_parts(pass) : 0;
    pass.pool.for_each(items * parts, [&](int index, int thread) {
      const Item item = item_at(pass, index / parts);
      if (index % parts >= item.parts()) return;
      load_queries(item, space_of(thread));
      attend(pass, item, index % parts, space_of(thread), partials_ + index * partial_floats_);
    });

    pass.pool.for_each(items, [&](int index, int thread) {
      const Item item = item_at(pass, index);
      const ptrdiff_t first_head = ptrdiff_t{item.kv_head} * group_;
      const QueryBlock block{.layout = &sums_layout_,
                             .sinks = sinks_ == nullptr ? nullptr : sinks_ + first_head,
                             .group = group_,
                             .tokens = 1,
                             .out = out_.row(item.token) + first_head * layout_.value_size};
      float* space = space_of(thread);
      float* total = space + thread_floats_ - 2 * partial_floats_;
      if (!is_split) load_queries(item, space);
      inner_.attention.start(block, total);
      for (int part = 0; part < item.parts(); ++part) {
        float* partial = is_split ? partials_ + (index * parts + part) * partial_floats_ : total + partial_floats_;
        if (!is_split) attend(pass, item, part, space, partial);
        inner_.attention.merge(block, 0, partial, total);
      }
      // A token that attends to nothing gives zeros.
      for (ptrdiff_t head = 0; head < group_; ++head) {
        float& sum = total[head * (layout_.padded_size + kTile) + layout_.padded_size + 1];
        if (sum == 0) sum = 1;
      }
      inner_.attention.finish(block, total);
    });
  }

 private:
  static constexpr int kPartKeys = 128;  // It is part of the numerics.
  static constexpr ptrdiff_t kPartialFloats = ptrdiff_t{4} << 20;

  // The query heads of one token that share a KV head.
  struct Item {
    int token = 0;
    int kv_head = 0;
    KeyList keys;

    int parts() const { return ceil_div(keys.size, kPartKeys); }
  };

  Item item_at(const ForwardPass& pass, int index) const {
    const int token = index / layout_.kv_heads;
    return {token, index % layout_.kv_heads, rule_.at(pass.batch.positions[token])};
  }

  int most_parts(const ForwardPass& pass) const {
    int most = 0;
    for (int token = 0; token < pass.tokens; ++token) {
      most = std::max(most, item_at(pass, token * layout_.kv_heads).parts());
    }
    return most;
  }

  float* space_of(int thread) const { return partials_ + kPartialFloats + thread * thread_floats_; }

  // As [element][lane].
  void load_queries(const Item& item, float* queries) const {
    const ptrdiff_t size = layout_.head_size;
    const float* from = query_.row(item.token) + size * item.kv_head * group_;
    for (ptrdiff_t i = 0; i < size; ++i) {
      for (int head = 0; head < lanes_; ++head) *queries++ = head < group_ ? from[head * size + i] : 0;
    }
  }

  // The space starts with the queries.
  void attend(const ForwardPass& pass, const Item& item, int part, float* space, float* partial) const {
    const SparseKernels& inner = inner_.sparse;
    float* scores = space + row_floats_ * lanes_;
    float* greatest = scores + ptrdiff_t{kPartKeys} * lanes_;
    float* sums = greatest + lanes_;
    float* keys = sums + lanes_;
    float* values = keys + (layout_.is_latent ? layout_.head_size - layout_.value_size : kPartKeys * row_floats_);

    const CachedEntries far(layout_, pass, item.token, item.kv_head);
    const CachedEntries near(window_layout_, pass, item.token, item.kv_head);
    const ptrdiff_t choice = op_.choices > 1 ? item.kv_head : 0;
    const float* chosen = rule_.count > 0 ? chosen_.row(item.token) + choice * rule_.count : nullptr;
    int count = 0;
    for (int index = part * kPartKeys; index < (part + 1) * kPartKeys; ++index) {
      const int position = item.keys.position(index, chosen);
      if (position < 0) continue;
      const CachedEntries& cached = item.keys.in_window(index) ? near : far;
      cached.widen_key(inner, position, keys + count * row_floats_);
      if (!layout_.is_latent) cached.widen_value(inner, position, values + count * row_floats_);
      ++count;
    }

    const ptrdiff_t stride = layout_.padded_size + kTile;
    inner.multiply({count, layout_.head_size, lanes_, keys, row_floats_, 1, space, lanes_, scores, lanes_});
    inner.weigh_keys(scores, count, lanes_, op_.scale, greatest, sums);
    inner.multiply({group_, count, layout_.padded_size, scores, 1, lanes_, values, row_floats_, partial, stride});
    for (int head = 0; head < group_; ++head) {
      partial[head * stride + layout_.padded_size] = greatest[head];
      partial[head * stride + layout_.padded_size + 1] = sums[head];
    }
  }

  SparseAttention op_;
  TierKernels inner_;
  KeyRule rule_;
  CacheLayout layout_;
  CacheLayout window_layout_;
  CacheLayout sums_layout_;  // All that AttentionKernels need to merge parts.
  Matrix query_;
  Matrix chosen_;
  Matrix out_;
  const float* sinks_;
  int group_;
  int lanes_;
  ptrdiff_t row_floats_;  // A padded value may reach past its key's end.
  ptrdiff_t partial_floats_;
  ptrdiff_t thread_floats_;
  float* partials_ = nullptr;  // Of parts that run in parallel. Each thread's space follows.
};

}  // namespace

void add_sparse_attention_kernels(KernelTable& table) {
  add_tiered<SparseAttention>(table, "fp32, in parts of 128 keys", kConstruct<SparseAttentionKernel>);
}

}  // namespace quire::cpu
