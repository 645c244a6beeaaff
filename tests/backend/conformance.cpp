#include "backend/conformance.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/error.h"
#include "checkpoint/encodings/encodings.h"
#include "runtime/memory/weight_store.h"
#include "runtime/sampling_math.h"
#include "verify/harness/reference/reference.h"

namespace quire::harness {
namespace {

TEST(Conformance, EveryCaseMatchesFp64AndIgnoresChunking) {
  Backend backend = open_tested_backend();
  for (const Case& test : tested_cases()) {
    const Results<float> whole = run(backend, test);
    const double error = relative_error(whole, reference(test));
    fmt::print("error {:.2e} of {:.2e}: {}\n", error, test.tolerance, test.name);
    EXPECT_LE(error, test.tolerance) << test.name;
    for (const int chunk : {1, 3, 37}) {
      if (chunk >= std::ranges::max(test.lengths)) break;
      EXPECT_EQ(digest(run(backend, test, chunk)), digest(whole)) << test.name << ", chunks of " << chunk;
    }
  }
}

void expect_same(const SampleRow& row, const SampleOutput& actual, const SampleOutput& expected, int vocabulary) {
  ASSERT_EQ(actual.status, expected.status);
  ASSERT_TRUE(actual.token >= 0 && actual.token < vocabulary);
  if (expected.status != SampleStatus::ok) return;
  ASSERT_EQ(actual.token, expected.token);
  if (row.top_logprobs < 0) return;
  EXPECT_EQ(actual.logprob, expected.logprob);
  EXPECT_EQ(actual.rank, expected.rank);
  for (int i = 0; i < std::min(row.top_logprobs, vocabulary); ++i) {
    EXPECT_EQ(actual.top_tokens[i], expected.top_tokens[i]) << i;
    EXPECT_EQ(actual.top_logprobs[i], expected.top_logprobs[i]) << i;
  }
}

TEST(Conformance, SamplingEqualsASortedReference) {
  Backend backend = open_tested_backend();
  for (const auto& [vocabulary, rows] : {std::pair{7, 500}, {70, 2000}, {1001, 500}, {128259, 24}}) {
    const SamplingCase test = sampling_case(vocabulary, rows);
    const SampleResult actual = sample(backend, test.logits, test.batch);
    const std::vector<SampleOutput> expected = reference_sample(test.logits, test.batch);
    ASSERT_EQ(actual.rows.size(), expected.size());
    for (int row = 0; row < rows; ++row) {
      SCOPED_TRACE(testing::Message() << "vocabulary " << vocabulary << ", row " << row);
      expect_same(test.batch.rows[row], actual.rows[row], expected[row], vocabulary);
    }
  }
}

TEST(Conformance, SamplingFollowsTheDistribution) {
  constexpr int kDraws = 8000;
  const std::vector<float> row = {0.5F, 2.0F, -1.0F, 1.0F, 0.0F, -2.0F};
  struct Setting {
    SampleRow options;
    float least_kept;
  };
  const Setting settings[] = {{{.temperature = 1}, -2},
                              {{.temperature = 2, .top_k = 4}, 0},
                              {{.temperature = 1, .top_p = 0.8F}, 0.5F},
                              {{.temperature = 0.5F, .min_p = 0.1F}, 1}};
  Backend backend = open_tested_backend();
  for (const Setting& setting : settings) {
    std::vector<float> logits;
    SampleBatch batch{.rows = std::vector(kDraws, setting.options), .sampled_tokens = 6};
    for (int draw = 0; draw < kDraws; ++draw) {
      logits.insert(logits.end(), row.begin(), row.end());
      batch.rows[draw].noise_key = noise_key(1, 0, draw);
    }
    std::vector<double> counts(row.size());
    for (const SampleOutput& output : sample(backend, logits, batch).rows) ++counts.at(output.token);

    const auto weight = [&](double logit) {
      return logit >= setting.least_kept ? std::exp(logit / setting.options.temperature) : 0;
    };
    double total = 0;
    for (const float logit : row) total += weight(logit);
    for (size_t token = 0; token < row.size(); ++token) {
      const double p = weight(row[token]) / total;
      EXPECT_NEAR(counts[token], kDraws * p, 4 * std::sqrt(kDraws * p * (1 - p))) << token;
    }
  }
}

TEST(Conformance, ABadRowOfLogitsFailsAlone) {
  const std::vector<float> logits = {1, NAN, 0, 1, 2, 0, 0, 1, INFINITY, -INFINITY, 1, 0, 3, 2, 1};
  const SampleBatch batch{.rows = {{.temperature = 1},
                                   {.top_logprobs = 0, .return_logits = true},
                                   {},
                                   {},
                                   {.mask = 0, .return_logits = true}},
                          .masks = {0},
                          .sampled_tokens = 3};
  Backend backend = open_tested_backend();
  const SampleResult result = sample(backend, logits, batch);
  const std::vector<SampleOutput> expected = reference_sample(logits, batch);
  for (size_t row = 0; row < expected.size(); ++row) expect_same(batch.rows[row], result.rows[row], expected[row], 3);
  EXPECT_EQ(result.rows[0].status, SampleStatus::not_finite);
  EXPECT_NEAR(result.rows[1].logprob, 2 - std::log(1 + std::exp(1) + std::exp(2)), 1e-6);
  EXPECT_EQ(result.rows[4].status, SampleStatus::all_banned);
  EXPECT_EQ(result.logits, (std::vector<float>{1, 2, 0, 3, 2, 1}));
}

// The logits are a token's row of a table, so each greedy token follows from the one before.
TEST(Conformance, APassTakesTokensThatTheHostHasNotSeen) {
  constexpr int kSize = 64;
  const TensorPtr table = random_tensor("table", kSize, kSize, dense_encoding(DType::f32));
  Program program;
  const ValueId embedded = program.add_value({.width = kSize});
  program.logits = program.add_value({.width = kSize, .rows = Rows::outputs});
  program.ops = {Embed{.table = table, .out = embedded}, SelectOutputs{embedded, program.logits}};
  program.max_tokens = program.max_outputs = 2;
  Backend backend = open_tested_backend();
  const auto cache = backend.device->allocate(0);
  const auto executable = backend.compiler->compile(program, {.max_sequences = 2, .max_length = 8}, *cache);

  const std::vector<float> numbers = decode_all(*table);
  const auto next = [&](ptrdiff_t token) {
    const std::span row(&numbers[token * kSize], kSize);
    return static_cast<TokenId>(std::ranges::max_element(row) - row.begin());
  };
  std::vector<TokenId> tokens = {3, 40};
  Batch batch{tokens, {{0, 1, 0, 0}, {1, 1, 0, 1}}, {0, 1}, {0, 1}};
  executable->forward(batch);
  batch.tokens = {~1, ~0};
  for (int step = 0; step < 6; ++step) {
    executable->sample({.rows = {{}, {}}, .sampled_tokens = kSize});
    executable->forward(batch);
    SampleResult result;
    executable->collect(result);
    ASSERT_EQ(result.rows.at(0).token, next(tokens[0]));
    ASSERT_EQ(result.rows.at(1).token, next(tokens[1]));
    tokens = {result.rows[1].token, result.rows[0].token};
  }
}

// The host's free memory changes with every other process, so there this is what this process has resident.
size_t held_bytes(const Device& device) {
  if (device.info().is_accelerator) return device.memory().total - device.memory().available;
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<size_t>(getpagesize());
}

// A program whose logits are its last value, for every token.
class Running {
 public:
  Running(Program program, ValueId last) : program_(std::move(program)) {
    width_ = program_.value(last).width;
    program_.logits = program_.add_value({.width = width_, .rows = Rows::outputs});
    program_.ops.emplace_back(SelectOutputs{last, program_.logits});
    program_.max_tokens = program_.max_outputs = 16;
    executable = backend.compiler->compile(program_, {.max_sequences = 16, .max_length = 16}, *cache_);
  }

  // Each token is a sequence, at the position of its row.
  static Batch batch_of(const std::vector<TokenId>& tokens) {
    Batch batch{.tokens = tokens};
    for (int32_t row = 0; row < std::ssize(tokens); ++row) {
      batch.sequences.push_back({row, 1, row});
      batch.outputs.push_back(row);
    }
    return batch;
  }

  std::vector<float> logits(const Batch& batch) const {
    executable->forward(batch);
    executable->sample(
        {.rows = std::vector(batch.outputs.size(), SampleRow{.return_logits = true}), .sampled_tokens = width_});
    SampleResult result;
    executable->collect(result);
    return result.logits;
  }

  Backend backend = open_tested_backend();

 private:
  Program program_;
  int width_ = 0;
  std::unique_ptr<Buffer> cache_ = backend.device->allocate(0);

 public:
  std::unique_ptr<Executable> executable;
};

TEST(Conformance, WeightsAreReleasedAndLoadedAgainWithoutCompiling) {
  constexpr int kWidth = 512;
  const TensorPtr table = random_tensor("embed.weight", 32768, kWidth, dense_encoding(DType::f32));
  const TensorPtr small = random_tensor("expert.weight", kWidth, kWidth, encodings::kQ4K);
  Program program;
  const auto value = [&](int width) { return program.add_value({.width = width}); };
  const ValueId embedded = value(kWidth);
  const ValueId normed = value(kWidth);
  const ValueId scores = value(2);
  const ValueId routes = value(2);
  const ValueId mixed = value(kWidth);
  const ValueId last = value(32768);
  program.ops = {Embed{.table = table, .out = embedded},
                 Norm{.epsilon = 1e-6F,
                      .weight = {random_numbers(1, kWidth, 0.5F, 1), "norm.weight"},
                      .in = embedded,
                      .out = normed},
                 Linear{.weights = {random_tensor("router.weight", 2, kWidth, encodings::kQ80)},
                        .bias = {random_numbers(2, 2), "router.bias"},
                        .in = normed,
                        .out = scores},
                 Route{.logits = scores, .out = routes},
                 Experts{.experts = std::vector(2, Experts::Expert{small, small, small}),
                         .in = normed,
                         .routes = routes,
                         .out = mixed},
                 Linear{.weights = {table}, .in = mixed, .out = last}};
  const Running running(std::move(program), last);
  WeightStore& weights = *running.executable->weights();
  for (const char* name : {"embed.weight", "norm.weight", "router.weight", "router.bias"}) {
    ASSERT_NE(weights.find(name), nullptr) << name;
  }
  EXPECT_EQ(weights.find("embed.weight#2"), nullptr) << "a tied table is stored once";
  const WeightStore::Weight& embedding = *weights.find("embed.weight");
  const std::byte* address = embedding.address;

  // On a GPU the later passes replay the graph that the first records.
  const Batch batch = Running::batch_of({5, 31000, 77});
  const std::vector<float> before = running.logits(batch);
  ASSERT_TRUE(std::ranges::all_of(before, [](float logit) { return std::isfinite(logit); }));
  ASSERT_NE(std::ranges::min(before), std::ranges::max(before));
  for (int round = 0; round < 2; ++round) {
    const size_t held = held_bytes(*running.backend.device);
    weights.release();
    EXPECT_LT(held_bytes(*running.backend.device) + embedding.bytes / 2, held);
    EXPECT_THAT([&] { running.executable->forward(batch); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("released")));
    weights.load();
    EXPECT_EQ(embedding.address, address);
    EXPECT_TRUE(running.logits(batch) == before);
  }
}

TEST(Conformance, PositionsAreAnInputOfOneOrThreeAxes) {
  const std::vector<float> frequencies = {1.0F, 0.5F, 0.25F, 0.125F};
  const std::vector<int32_t> positions = {9, 0, 700, 4, 4, /**/ 1, 2, 3, 5, 8, /**/ 60, 50, 40, 30, 20};
  constexpr size_t kTokens = 5;  // A GPU pads them to 8.
  Batch batch = Running::batch_of(std::vector<TokenId>(kTokens));
  for (const std::vector<int32_t>& axes : {std::vector<int32_t>{}, {0, 2, 1, 2}}) {
    Program program;
    const ValueId out = program.add_value({.width = 8});
    program.ops = {Rotations{.frequencies = frequencies, .out = out, .axes = axes}};
    const Running running(std::move(program), out);
    for (const bool is_given : {true, false}) {
      batch.positions = is_given ? positions : std::vector<int32_t>{};
      const std::vector<float> rows = running.logits(batch);
      for (size_t i = 0; i < kTokens * 4; ++i) {
        const size_t token = i / 4;
        const size_t axis = axes.empty() ? 0 : axes[i % 4];
        const double position = is_given ? positions[axis * kTokens + token] : static_cast<double>(token);
        EXPECT_NEAR(rows[token * 8 + i % 4], std::cos(position * frequencies[i % 4]), 1e-6) << i;
        EXPECT_NEAR(rows[token * 8 + 4 + i % 4], std::sin(position * frequencies[i % 4]), 1e-6) << i;
      }
    }
  }

  const TensorPtr table = random_tensor("places", 701, 16, dense_encoding(DType::f32));
  Program program;
  const ValueId out = program.add_value({.width = 16});
  program.ops = {Embed{table, EmbedIndex::position, out}};
  batch.positions = positions;
  const std::vector<float> rows = Running(std::move(program), out).logits(batch);
  for (size_t token = 0; token < kTokens; ++token) {
    EXPECT_EQ(std::vector(&rows[token * 16], &rows[token * 16] + 16),
              decode_all(*slice_rows(table, positions[token], 1)));
  }
}

TEST(Conformance, ABatchThatWouldGoOutOfBoundsIsRefused) {
  Program program;
  const ValueId out = program.add_value({.width = 2});
  program.ops = {Rotations{.frequencies = {1.0F}, .out = out}};
  const Running running(std::move(program), out);
  const Batch good = Running::batch_of({0, 0, 0});
  void (*const faults[])(Batch&) = {
      [](Batch& batch) { batch = Running::batch_of(std::vector<TokenId>(17)); },
      [](Batch& batch) { batch.sequences.pop_back(); },
      [](Batch& batch) { batch.sequences.back().token_count = 2; },
      [](Batch& batch) { batch.outputs.back() = 3; },
      [](Batch& batch) { batch.tokens.back() = ~16; },
      [](Batch& batch) { batch.entry = 1; },
      [](Batch& batch) { batch.positions = {1, 2}; },
      [](Batch& batch) { batch.positions = {1, 2, -3}; },
  };
  for (const auto& spoil : faults) {
    Batch bad = good;
    spoil(bad);
    EXPECT_THROW(running.executable->forward(bad), Error) << &spoil - faults;
  }
  EXPECT_EQ(running.logits(good).front(), 1.0F);
}

}  // namespace
}  // namespace quire::harness
