#include "models/blocks/ngram_tables.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "checkpoint/tensors/arrange.h"
#include "models/blocks/settings.h"

namespace quire {
namespace {

constexpr int kMostHeads = 256;

// The makers draw them by SplitMix64. They are odd, and no product with an id overflows.
std::vector<int64_t> drawn_multipliers(const Config& config, int ordinal, int longest) {
  constexpr uint64_t kGoldenStep = 0x9E3779B97F4A7C15;
  constexpr uint64_t kLayerStep = 10007;
  const auto half_bound = static_cast<uint64_t>(INT64_MAX / config.size("vocab_size") / 2);
  uint64_t state = static_cast<uint64_t>(count(config, "seed")) + kLayerStep * ordinal + kGoldenStep;
  std::vector<int64_t> multipliers;
  while (std::ssize(multipliers) < longest) {
    uint64_t bits = state += kGoldenStep;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    multipliers.push_back(static_cast<int64_t>(2 * ((bits ^ bits >> 31) % half_bound) + 1));
  }
  return multipliers;
}

bool is_prime(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

// The heads of all layers take the primes from the config's base, in turn.
std::vector<int64_t> prime_sizes(const Config& config, int ordinal, int heads) {
  std::vector<int64_t> sizes;
  int64_t skipped = int64_t{ordinal} * heads;
  for (int64_t number = config.size("ngram_vocab_size_base"); std::ssize(sizes) < heads; ++number) {
    if (is_prime(number) && skipped-- <= 0) sizes.push_back(number);
  }
  return sizes;
}

// Published checkpoints cut it into shards.
TensorPtr whole_table(const Scope& scope, const Config& config, int64_t rows, int width) {
  if (rows > INT32_MAX) {
    fail(ErrorKind::unsupported, "{}: the n-gram table has {} rows, and Quire's at most {}", config.origin(), rows,
         INT32_MAX);
  }
  if (!scope["shard_0"].has("weight")) return scope.matrix(static_cast<int>(rows), width, MatrixRole::table);
  const auto shard_rows = ceil_div<int64_t>(rows, config.size("split_ngram_parts"));
  std::vector<TensorPtr> shards;
  for (int64_t first = 0; first < rows; first += shard_rows) {
    const auto own_rows = static_cast<int>(std::min(shard_rows, rows - first));
    shards.push_back(scope[fmt::format("shard_{}", shards.size())].matrix(own_rows, width, MatrixRole::table));
    if (shards.back()->encoding() != shards.front()->encoding()) {
      fail(ErrorKind::unsupported, "{} and {} are not stored alike", shards.front()->name(), shards.back()->name());
    }
  }
  const std::string name = shards.front()->name();
  return arrange_rows(name, std::move(shards), rows, [shard_rows](int64_t row) {
    return RowPlace{static_cast<size_t>(row / shard_rows), row % shard_rows};
  });
}

// The text model's first end token, whatever a multimodal config adds to the list.
int separator_of(const Config& config) {
  const std::vector<int64_t> ids =
      config.integers(config.has("text_eos_token_id") ? "text_eos_token_id" : "eos_token_id");
  if (ids.empty() || ids.front() < 0 || ids.front() >= config.size("vocab_size")) {
    fail("{}: eos_token_id must be a token of the vocabulary, since n-grams end at it", config.origin());
  }
  return static_cast<int>(ids.front());
}

}  // namespace

Value embed_ngrams(Builder& builder, const Scope& scope, const Config& config, int ordinal) {
  const int longest = config.size("ngram_size");
  const int alike = config.size("heads_per_ngram");
  if (longest < 2 || longest > kMaxNgram || alike > kMostHeads / (longest - 1)) {
    fail(ErrorKind::unsupported,
         "{}: ngram_size is {} and heads_per_ngram is {}, but Quire has n-grams of 2 to {} tokens and {} heads in all",
         config.origin(), longest, alike, kMaxNgram, kMostHeads);
  }
  const int heads = (longest - 1) * alike;
  const int width = config.size("ple_embed_dim", config.size("hidden_size"));
  if (width % heads != 0) fail("{}: ple_embed_dim is {}, which {} heads do not divide", config.origin(), width, heads);

  // What the config implies is stored too, and that is what the model was trained with.
  const auto stored_or = [&](const std::string& name, std::vector<int64_t> implied) {
    std::vector<int64_t> stored = scope.integers(name, static_cast<int>(implied.size()));
    return stored.empty() ? implied : stored;
  };
  std::vector<int64_t> sizes = prime_sizes(config, ordinal, heads);
  std::vector<int64_t> offsets(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), int64_t{0});
  const auto rows = round_up<int64_t>(offsets.back() + sizes.back(), config.size("make_ngram_vocab_size_divisible_by"));
  const TensorPtr table = whole_table(scope["ngram_embedding"], config, rows, width / heads);
  sizes = stored_or("ngram_heads_vocab_sizes", sizes);
  offsets = stored_or("ngram_heads_offsets", offsets);

  EmbedNgrams op{.state = builder.add_state({1, longest}),
                 .separator = separator_of(config),
                 .multipliers = stored_or("layer_multipliers", drawn_multipliers(config, ordinal, longest))};
  for (const int64_t multiplier : op.multipliers) {
    if (multiplier < 0 || multiplier > INT64_MAX / config.size("vocab_size")) {
      fail("the checkpoint's layer_multipliers hold {}, with which the hash of an n-gram would overflow", multiplier);
    }
  }
  for (int head = 0; head < heads; ++head) {
    op.tables.push_back(slice_rows(table, offsets[head], sizes[head]));
    op.lengths.push_back(2 + head / alike);
  }
  return builder.record(std::move(op), width);
}

}  // namespace quire
