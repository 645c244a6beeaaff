#include "verify/harness/cases/sparse_cases.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "checkpoint/tensors/host_tensor.h"
#include "verify/harness/cases/draft.h"

namespace quire::harness {
namespace {

// Even numbers from -12 to 12, which differ by position and by token. With a `peak`, each row starts with that or twice
// that, and a one-byte cache then holds the row exactly.
ValueId whole_numbers(Draft& draft, int width, float peak = 0) {
  Add sum;
  for (const EmbedIndex index : {EmbedIndex::position, EmbedIndex::token}) {
    const int rows = index == EmbedIndex::token ? kVocabulary : std::ranges::max(draft.lengths);
    std::vector<float> numbers = random_numbers(draft.program.values.size(), rows * width, 3.4F);
    for (float& number : numbers) number = 2 * std::nearbyint(number);
    for (size_t first = 0; peak > 0 && first < numbers.size(); first += width) {
      numbers[first] = index == EmbedIndex::token ? 0 : peak * (numbers[first] > 0 ? 2 : 1);
    }
    const ValueId out = (index == EmbedIndex::token ? sum.right : sum.left) = draft.value(width);
    const TensorPtr table = host_tensor(fmt::format("table {}", out), rows, std::move(numbers));
    draft.program.ops.emplace_back(Embed{.table = table, .index = index, .out = out});
  }
  sum.out = draft.value(width);
  draft.program.ops.emplace_back(sum);
  return sum.out;
}

int add_cache_to(Draft& draft, const CacheInfo& cache) {
  draft.program.caches.push_back(cache);
  return static_cast<int>(draft.program.caches.size()) - 1;
}

ChooseKeys exact_choice(Draft& draft, DType cache_type, const ChoiceShape& shape) {
  const float peak = cache_type == DType::i8 ? 127 : cache_type == DType::f8_e4m3 ? kMaxE4m3 : 0;
  ChooseKeys op{
      .cache = add_cache_to(draft, {1, shape.size, cache_type, {}, shape.size, 0, shape.stride}),
      .heads = shape.heads,
      .block = shape.block,
      .latest = shape.latest,
      .query = whole_numbers(draft, shape.heads * shape.size),
      .weights = shape.weighted && shape.block == 0 ? draft.view(whole_numbers(draft, 64), 0, shape.heads) : kNoValue,
      .key = whole_numbers(draft, shape.size, peak)};
  op.out = draft.floats(op.choices() * shape.count);
  return op;
}

struct SparseShape {
  std::string title;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int latent_size = 0;
  std::vector<int> lengths;
  std::optional<ChoiceShape> choice;
  int stride = 1;  // 0: there is only the window.
  int run = 1;
  bool tail = false;
  int window = 0;  // It comes with sinks.
};

// Fills a cache of stride 1, and returns the query.
ValueId fill_each_position(Draft& draft, int cache, const SparseShape& shape) {
  const int kv_width = shape.kv_heads * shape.head_size;
  const PrepareAttention op{.cache = cache,
                            .heads = shape.heads,
                            .query = draft.value(shape.heads * shape.head_size),
                            .key = draft.value(kv_width),
                            .value = shape.latent_size > 0 ? kNoValue : draft.value(kv_width),
                            .out = draft.value(shape.heads * shape.head_size)};
  draft.program.ops.emplace_back(op);
  return op.out;
}

// The choice keeps every entry, so no rounding can change it.
void fill_pooled(Draft& draft, int cache, const SparseShape& shape) {
  draft.program.ops.emplace_back(ChooseKeys{.cache = cache,
                                            .heads = 1,
                                            .query = draft.value(shape.head_size),
                                            .key = draft.value(shape.head_size),
                                            .out = draft.floats(std::ranges::max(shape.lengths) / shape.stride)});
}

Case sparse_attention_case(Precision precision, DType cache_type, const SparseShape& shape) {
  Draft draft(fmt::format("sparse attention of {} heads of {} in {}, {}", shape.heads, shape.head_size,
                          name_of(cache_type), shape.title),
              precision);
  draft.lengths = shape.lengths;
  draft.tolerance += size_of(cache_type) == 1 ? 5e-3 : tolerance_of(cache_type);
  CacheInfo cache{shape.kv_heads, shape.head_size, cache_type, {}, shape.latent_size, 0, shape.stride};
  SparseAttention op{.heads = shape.heads,
                     .scale = 1 / std::sqrt(static_cast<float>(shape.head_size)),
                     .sinks = random_numbers(7, shape.window > 0 ? shape.heads : 0, 2, 2),
                     .run = shape.run,
                     .tail = shape.tail};
  if (shape.choice) {
    const ChooseKeys choice = exact_choice(draft, cache_type, *shape.choice);
    draft.program.ops.emplace_back(choice);
    op.choices = choice.choices();
    op.chosen = choice.out;
  }
  if (shape.stride > 0) op.cache = add_cache_to(draft, cache);
  if (shape.stride == 1) op.query = fill_each_position(draft, op.cache, shape);
  if (shape.stride > 1) fill_pooled(draft, op.cache, shape);
  if (shape.window > 0) {
    cache.retention.window = shape.window;
    cache.group = cache.stride = 1;
    draft.program.cache_groups.push_back(cache.retention);
    op.window_cache = add_cache_to(draft, cache);
    op.query = fill_each_position(draft, op.window_cache, shape);
  }
  op.out = draft.value(shape.heads * cache.value_size());
  return draft.with(op);
}

}  // namespace

Case choice_case(Precision precision, DType cache_type, const ChoiceShape& shape, std::vector<int> lengths) {
  Draft draft(fmt::format("choice of {} by {} heads of {} in {}, stride {}, block {}", shape.count, shape.heads,
                          shape.size, name_of(cache_type), shape.stride, shape.block),
              precision);
  draft.lengths = std::move(lengths);
  draft.tolerance = 1e-7;  // Less than any wrong index would cost.
  return draft.with(exact_choice(draft, cache_type, shape));
}

std::vector<Case> sparse_cases(Precision precision, DType cache_type, bool real_sizes) {
  std::vector<std::pair<ChoiceShape, std::vector<int>>> choices = {
      {{3, 21, 5}, {70, 2, 9}},
      {{.heads = 18, .size = 8, .count = 3, .stride = 4, .weighted = false}, {90, 3}},
      {{.heads = 2, .size = 8, .count = 2, .stride = 32}, {170}},
      {{.heads = 3, .size = 8, .count = 4, .block = 6, .latest = 2}, {80, 7}},
  };
  const ChoiceShape keys{2, 8, 140};
  const ChoiceShape pools{2, 8, 5, 4};
  const ChoiceShape blocks{2, 8, 3, 1, 24, 1};
  std::vector<SparseShape> shapes = {
      {"single keys", 3, 1, 27, 21, {170, 2}, keys},
      {"pools and a tail", 4, 2, 10, 0, {50, 3}, pools, 1, 4, true},
      {"pools alone", 2, 1, 8, 8, {40}, pools, 1, 4},
      {"blocks for each KV head", 6, 2, 12, 0, {110, 1}, blocks, 1, 24},
      {"a window and chosen entries", 18, 1, 8, 8, {100, 2}, pools, 4, 1, false, 24},
      {"a window and all entries", 2, 1, 8, 8, {140}, {}, 32, 1, false, 24},
      {"a window alone", 2, 1, 8, 8, {90, 5}, {}, 0, 1, false, 5},
  };
  if (real_sizes) {
    choices.insert(choices.end(), {{{32, 128, 40}, {150, 1, 11}},
                                   {{64, 128, 6, 4}, {70, 5}},
                                   {{.heads = 4, .size = 64, .count = 2, .weighted = false}, {300, 3}},
                                   {{4, 128, 2, 1, 64, 1}, {270, 9}}});
    shapes.insert(shapes.end(), {{"single keys", 40, 1, 576, 512, {72, 1}, ChoiceShape{2, 8, 66}},
                                 {"a window and chosen entries", 5, 1, 512, 512, {75, 2}, pools, 4, 1, false, 50},
                                 {"pools and a tail", 6, 2, 256, 0, {40, 3}, pools, 1, 4, true},
                                 {"pools alone", 18, 1, 48, 32, {30}, pools, 1, 4},
                                 {"blocks for each KV head", 4, 2, 128, 0, {110, 1}, blocks, 1, 24},
                                 {"a window and all entries", 20, 1, 16, 16, {630}, {}, 2, 1, false, 24}});
  }
  std::vector<Case> cases;
  cases.reserve(choices.size() + shapes.size());
  for (const auto& [shape, lengths] : choices) cases.push_back(choice_case(precision, cache_type, shape, lengths));
  for (const SparseShape& shape : shapes) cases.push_back(sparse_attention_case(precision, cache_type, shape));
  return cases;
}

}  // namespace quire::harness
