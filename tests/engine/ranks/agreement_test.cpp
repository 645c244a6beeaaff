// Several ranks against one, on the device that same_bits_target() names.

#include <gmock/gmock.h>

#include <cmath>

#include "checkpoint/encodings/encodings.h"
#include "engine/ranks/job.h"
#include "engine/same_bits.h"
#include "models/family.h"
#include "program/parallel/shard_tensors.h"
#include "verify/run_requests.h"

namespace quire {
namespace {

constexpr double kLogprobTolerance = 0.002;
constexpr double kKlTolerance = 0.002;

struct Model {
  std::string_view architecture = "LlamaForCausalLM";
  ModelShape shape;
  Encoding encoding = dense_encoding(DType::bf16);
  DType dtype = DType::f32;
  Task task = Task::generate;
};

struct Outcome {
  std::string fingerprint;
  size_t weight_bytes = 0;
  std::vector<std::vector<float>> rows;
};

// Scores two texts in chunks, and goes on from each with tokens that it is given.
Outcome run(const Model& model, const ParallelOptions& parallel = {}) {
  EngineOptions options;
  options.backend.device = same_bits_target().device;
  options.backend.parallel = parallel;
  options.dtype = model.dtype;
  options.max_model_len = 80;
  options.max_num_seqs = 2;
  options.max_num_batched_tokens = model.task == Task::generate ? 50 : 80;
  options.task = model.task;
  Engine engine(load_on_ranks(model.architecture, model.shape, model.encoding, options));

  std::vector<Request> requests;
  for (const int length : {70, 3}) {
    Request& request = requests.emplace_back();
    for (int i = 0; i < length; ++i) request.prompt.push_back((330 + i * i * 7) % model.shape.vocabulary);
    if (model.task == Task::generate) {
      request.sampling = {
          .allowed_tokens = {200 + length}, .max_tokens = 4, .prompt_logprobs = 0, .return_logits = true};
    } else {
      request.pooling = Pooling::each;
    }
  }
  Outcome outcome{engine.info().fingerprint, engine.info().weight_bytes};
  for (const Update& reply : run_requests(engine, std::move(requests))) {
    EXPECT_FALSE(reply.error) << reply.error->what();
    for (const auto& tokens : {reply.prompt_scores, reply.tokens}) {
      for (const ScoredToken& token : tokens) outcome.rows.push_back(token.logits);
    }
    if (!reply.pooled.empty()) outcome.rows.push_back(reply.pooled);
  }
  EXPECT_EQ(outcome.rows.size(), model.task == Task::generate ? 79U : 2U);
  return outcome;
}

std::vector<double> logprobs_of(const std::vector<float>& logits) {
  double total = 0;
  for (const float logit : logits) total += std::exp(double{logit});
  std::vector<double> logprobs(logits.begin(), logits.end());
  for (double& logprob : logprobs) logprob -= std::log(total);
  return logprobs;
}

struct Distance {
  double worst_logprob = 0;
  double mean_kl = 0;
};

Distance distance(const Outcome& expected, const Outcome& actual) {
  Distance found;
  for (size_t row = 0; row < expected.rows.size(); ++row) {
    const std::vector<double> p = logprobs_of(expected.rows[row]);
    const std::vector<double> q = logprobs_of(actual.rows.at(row));
    for (size_t i = 0; i < p.size(); ++i) {
      const double error = std::abs(p[i] - q.at(i));
      found.worst_logprob = std::isnan(error) ? INFINITY : std::max(found.worst_logprob, error);
      found.mean_kl += std::exp(p[i]) * (p[i] - q[i]) / static_cast<double>(expected.rows.size());
    }
  }
  return found;
}

Model model_of(const Family& family) {
  Model model{.architecture = family.architecture, .task = family.is_encoder ? Task::embed : Task::generate};
  model.shape.layers = 4;
  model.shape.context = 128;  // Every rank holds a table of positions.
  return model;
}

TEST(Ranks, TwoTensorRanksAgreeWithOneInEveryFamily) {
  double worst = 0;
  for (const Family& family : families()) {
    if (family.record_encoder != nullptr) continue;
    const Model model = model_of(family);
    const Outcome one = run(model);
    const Outcome two = run(model, {.tensor = 2});
    const double error = distance(one, two).worst_logprob;
    worst = std::max(worst, error);
    EXPECT_LE(error, kLogprobTolerance) << family.architecture;
    EXPECT_NE(two.fingerprint, one.fingerprint) << family.architecture;
    EXPECT_LT(two.weight_bytes, one.weight_bytes * 2 / 3) << family.architecture;
  }
  fmt::print("worst logprob error {:.1e}\n", worst);
}

TEST(Ranks, PipelineStagesGiveOneDevicesBitsInEveryFamily) {
  for (const Family& family : families()) {
    if (family.record_encoder != nullptr) continue;
    Model model = model_of(family);
    model.dtype = same_bits_target().family_dtype;
    const Outcome one = run(model);
    const Outcome two = run(model, {.pipeline = 2});
    EXPECT_TRUE(two.rows == one.rows) << family.architecture;
    EXPECT_EQ(two.fingerprint, one.fingerprint) << family.architecture;
  }
}

TEST(Ranks, FourRanksWorkInEveryLayout) {
  for (const std::string_view architecture : {"LlamaForCausalLM", "GptOssForCausalLM", "DeepseekV3ForCausalLM",
                                              "DeepseekV4ForCausalLM", "GlmMoeDsaForCausalLM"}) {
    SCOPED_TRACE(architecture);
    const Model model{.architecture = architecture, .shape = {.layers = 4}};
    const Outcome one = run(model);
    EXPECT_LE(distance(one, run(model, {.tensor = 4})).worst_logprob, kLogprobTolerance);
    EXPECT_LE(distance(one, run(model, {.tensor = 4, .experts = true})).worst_logprob, kLogprobTolerance);
    EXPECT_TRUE(run(model, {.pipeline = 4}).rows == one.rows);
    EXPECT_TRUE(run(model, {.tensor = 2, .pipeline = 2}).rows == run(model, {.tensor = 2}).rows);
  }
  // Some of these stages have a state and no cache, and the others a cache and no state.
  const Model hybrid{.architecture = "Qwen3NextForCausalLM", .shape = {.layers = 4}};
  EXPECT_TRUE(run(hybrid, {.pipeline = 4}).rows == run(hybrid).rows);
}

// With four, Nemotron's ranks share a group of heads. Granite's one norm spans every rank's heads.
TEST(Ranks, MambaAndConvolutionLayersWorkInEveryLayout) {
  for (const std::string_view architecture :
       {"NemotronHForCausalLM", "GraniteMoeHybridForCausalLM", "Lfm2MoeForCausalLM"}) {
    SCOPED_TRACE(architecture);
    const Model model{.architecture = architecture, .shape = {.layers = 4}};
    const Outcome one = run(model);
    const Outcome two = run(model, {.tensor = 2});
    EXPECT_LE(distance(one, two).worst_logprob, kLogprobTolerance);
    EXPECT_LT(two.weight_bytes, one.weight_bytes * 2 / 3);
    EXPECT_LE(distance(one, run(model, {.tensor = 4, .experts = true})).worst_logprob, kLogprobTolerance);
    EXPECT_TRUE(run(model, {.pipeline = 4}).rows == one.rows);
  }
}

// A rank's attention heads are half a K-quant's block, and its part of the MLP a whole one.
TEST(Ranks, TwoTensorRanksAgreeWithOneInEveryEncoding) {
  double worst = 0;
  for (const Encoding& encoding : known_encodings(256)) {
    Model model{.shape = {.hidden = 256, .inner = 512, .layers = 1}, .encoding = encoding};
    const Outcome exact = run(model);
    EXPECT_LE(distance(exact, run(model, {.tensor = 2})).worst_logprob, kLogprobTolerance) << encoding.name;
    model.dtype = DType::f16;
    const double divergence = distance(exact, run(model, {.tensor = 2})).mean_kl;
    worst = std::max(worst, divergence);
    EXPECT_LE(divergence, kKlTolerance) << encoding.name;
  }
  fmt::print("worst mean KL {:.1e}\n", worst);
}

TEST(Ranks, QuantisedExpertsAreSplitOrDealtWhole) {
  for (const int inner : {256, 512}) {
    Model model{.architecture = "Qwen3MoeForCausalLM",
                .shape = {.hidden = 256, .layers = 1, .expert_inner = inner},
                .encoding = encodings::kQ4K};
    const Outcome exact = run(model);
    EXPECT_LE(distance(exact, run(model, {.tensor = 2})).worst_logprob, kLogprobTolerance) << inner;
    model.dtype = DType::f16;
    EXPECT_LE(distance(exact, run(model, {.tensor = 2})).mean_kl, kKlTolerance) << inner;
  }
}

TEST(Ranks, PartsOfAMatrixHaveItsNumbers) {
  constexpr int kRows = 300;
  constexpr int kColumns = 1024;
  for (const Encoding& encoding : known_encodings(kColumns)) {
    const TensorPtr whole = random_tensor("w", kRows, kColumns, encoding);
    const std::vector<int> rows = {5, 6, 7, 127, 128, 299, 300, 301, 0};
    const TensorPtr part = column_part(select_rows({whole, whole}, rows), 2, 4);
    ASSERT_TRUE(splits_by_columns(*whole, 4)) << encoding.name;
    const std::vector<float> numbers = decode_all(*whole);
    std::vector<float> expected;
    for (const int row : rows) {
      const auto first = numbers.begin() + ptrdiff_t{row % kRows} * kColumns + kColumns / 2;
      expected.insert(expected.end(), first, first + kColumns / 4);
    }
    EXPECT_TRUE(decode_all(*part) == expected) << encoding.name;
    EXPECT_EQ(part->encoding().scale_rows, 1) << encoding.name;
  }
}

}  // namespace
}  // namespace quire
