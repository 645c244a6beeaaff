#include <algorithm>
#include <cmath>

#include "verify/harness/cases/draft.h"

namespace quire::harness {

Case attention_case(Precision precision, DType cache_type, const AttentionShape& shape) {
  Draft draft(fmt::format("attention of {} heads of {} over {} in {}, {} tokens{}{}", shape.heads, shape.head_size,
                          shape.kv_heads, name_of(cache_type), std::ranges::max(shape.lengths),
                          shape.twist.empty() ? "" : ", ", shape.twist),
              precision);
  draft.lengths = shape.lengths;
  // The reference rounds a one-byte entry as the cache does, so what remains is a rare code that tips the other way.
  draft.tolerance += size_of(cache_type) == 1 ? 5e-3 : tolerance_of(cache_type);
  const CacheInfo other{shape.kv_heads, shape.head_size, cache_type};
  CacheInfo cache{shape.kv_heads, shape.head_size, cache_type, shape.retention, shape.latent_size};
  if (!shape.retention.keeps_all()) {
    cache.group = 1;
    draft.program.cache_groups.push_back(shape.retention);
  }
  draft.program.caches = {other, cache};

  const int query_width = shape.heads * shape.head_size;
  const int kv_width = shape.kv_heads * shape.head_size;
  const int norm_width = shape.normalised ? shape.head_size : 0;
  const ValueId merged = draft.value(query_width + 2 * kv_width);
  PrepareAttention prepare{
      .cache = 1,
      .heads = shape.heads,
      .query_norm = random_numbers(5, norm_width, 0.5F, 1),
      .key_norm = random_numbers(6, norm_width, 0.5F, 1),
      .epsilon = 0.01F,
      .interleaved = shape.interleaved,
      .query_growth = 0.1F,
      .growth_period = shape.growth_period,
      .growth_offset = 2,
      .query = draft.view(merged, 0, query_width),
      .key = draft.view(merged, query_width, kv_width),
      .value = shape.latent_size > 0 ? kNoValue : draft.view(merged, query_width + kv_width, kv_width),
      .rotations = shape.frequencies > 0 ? draft.rotations(shape.frequencies) : kNoValue,
      .out = draft.value(query_width)};
  draft.program.ops.emplace_back(prepare);
  Attention attention{.cache = 1,
                      .heads = shape.heads,
                      .scale = 1 / std::sqrt(static_cast<float>(shape.head_size)),
                      .soft_cap = shape.soft_cap,
                      .sinks = random_numbers(7, shape.sinks ? shape.heads : 0, 2, 2),
                      .bidirectional = shape.bidirectional,
                      .query = prepare.out,
                      .out = draft.value(shape.heads * cache.value_size()),
                      .media_both_ways = shape.media_both_ways};
  attention.source_rows = shape.in_source ? shape.lengths.front() : 0;
  attention.distance_bias = random_numbers(8, shape.heads * shape.distances, 2);
  if (shape.read_twice) {
    draft.program.ops.emplace_back(attention);
    prepare.query = draft.value(query_width);
    prepare.key = prepare.value = kNoValue;
    prepare.key_norm.clear();
    attention.query = prepare.out = draft.value(query_width);
    attention.out = draft.value(query_width);
    draft.program.ops.emplace_back(prepare);
  }
  return draft.with(attention);
}

std::vector<AttentionShape> attention_twists(int size) {
  const auto twisted = [&](const char* twist, int heads, int kv_heads, std::vector<int> lengths) {
    return AttentionShape{heads, kv_heads, size, size / 4, true, std::move(lengths), twist};
  };
  std::vector<AttentionShape> shapes;
  for (const int window : {1, 5, 100}) {
    shapes.emplace_back(twisted("a window", 2, 1, {window == 100 ? 530 : 140, 3})).retention.window = window;
  }
  shapes.emplace_back(twisted("chunks", 3, 1, {300, 50})).retention.chunk = 40;
  shapes.emplace_back(twisted("a cap", 2, 2, {70, 2})).soft_cap = 1.5F;
  shapes.emplace_back(twisted("sinks", 4, 2, {270, 1})).sinks = true;
  shapes.emplace_back(twisted("bidirectional", 2, 2, {270, 1, 19})).bidirectional = true;
  AttentionShape& biased = shapes.emplace_back(twisted("a bias by distance", 4, 2, {270, 3}));
  biased.bidirectional = true;
  biased.distances = 41;
  AttentionShape& local = shapes.emplace_back(twisted("a window both ways", 2, 1, {330, 5}));
  local.bidirectional = true;
  local.retention.window = 40;
  AttentionShape& media = shapes.emplace_back(twisted("both ways within a medium", 2, 1, {150, 3}));
  media.media_both_ways = true;
  media.retention.window = 100;
  for (const int rows : {3, 140}) shapes.emplace_back(twisted("a source", 2, 2, {rows, rows})).in_source = true;
  shapes.emplace_back(twisted("read twice", 4, 2, {35})).read_twice = true;
  AttentionShape& positional = shapes.emplace_back(twisted("interleaved, growing", 2, 1, {40}));
  positional.interleaved = true;
  positional.growth_period = 7;
  return shapes;
}

AttentionShape latent_shape(int heads, int rotated, int latent_size, std::vector<int> lengths) {
  return {.heads = heads,
          .kv_heads = 1,
          .head_size = rotated + latent_size,
          .frequencies = rotated / 2,
          .normalised = true,
          .lengths = std::move(lengths),
          .twist = "latent",
          .latent_size = latent_size,
          .interleaved = true};
}

}  // namespace quire::harness
