#include "backend/conformance.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backend/sampling_math.h"
#include "program/passes.h"
#include "verify/harness/reference.h"

namespace quire::harness {
namespace {

TEST(Conformance, EveryCaseMatchesFp64AndIgnoresChunking) {
  Backend backend = open_tested_backend();
  for (const Case& test : tested_cases()) {
    const Results<float> whole = run(backend, test);
    EXPECT_LE(relative_error(whole, reference(test)), test.tolerance) << test.name;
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
  lay_out(program, 2, 2);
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

}  // namespace
}  // namespace quire::harness
