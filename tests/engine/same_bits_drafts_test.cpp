// Requests of every kind run without speculation and with it, and must give the same tokens with the same logits.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "base/log.h"
#include "engine/cache/sequence_cache.h"
#include "engine/load/loaded_model.h"
#include "engine/same_bits.h"
#include "verify/run_requests.h"

namespace quire {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kLlama = "LlamaForCausalLM";
constexpr int kContext = 200;

std::unique_ptr<Checkpoint> checkpoint_of(std::string_view architecture, const ModelShape& shape = {}) {
  return random_checkpoint(architecture, shape, dense_encoding(DType::bf16));
}

EngineOptions options_with(std::optional<SpeculationOptions> speculation) {
  EngineOptions options;
  options.backend.device = same_bits_target().device;
  options.dtype = same_bits_target().family_dtype;
  options.max_model_len = kContext;
  options.max_num_seqs = 8;
  options.max_num_batched_tokens = 96;
  options.speculation = std::move(speculation);
  return options;
}

SpeculationOptions ngram(int drafts) {
  return {.method = DraftMethod::ngram, .max_drafts = drafts, .lookup_min = 2, .adaptive = false};
}

SpeculationOptions draft_model(std::string_view architecture, const ModelShape& shape = {}) {
  SpeculationOptions options{.method = DraftMethod::draft_model, .max_drafts = 4, .model = "random", .adaptive = false};
  options.open_model = [=](const SpeculationOptions&) { return std::shared_ptr(checkpoint_of(architecture, shape)); };
  return options;
}

LoadedModel load(std::string_view architecture, const EngineOptions& options, const ModelShape& shape = {}) {
  set_log_level(LogLevel::warning);
  LoadedModel model = load_model(*checkpoint_of(architecture, shape), options);
  model.backend.device->fill(*model.cache, 0, model.cache->size(), 0xFF);  // NaN in every type.
  return model;
}

uint64_t accepted_by(const EngineStats& stats) {
  return std::accumulate(stats.accepted_drafts.begin(), stats.accepted_drafts.end(), uint64_t{0});
}

// Of each five tokens, two are free, the next two must each repeat the one before plus 1, and the last is 5 or 6.
class Pattern final : public TokenConstraint {
 public:
  bool fill_mask(std::span<uint32_t> mask) override {
    if (tokens_.size() % 5 < 2) return false;
    std::ranges::fill(mask, 0);
    mask[0] = tokens_.size() % 5 == 4 ? 0b1100000 : 1U << (tokens_.back() + 1) % 8;
    return true;
  }
  void accept(TokenId token) override { tokens_.push_back(token); }
  bool mark() override {
    marked_ = tokens_.size();
    return true;
  }
  void rewind() override { tokens_.resize(marked_); }
  std::vector<TokenId> forced_tokens(int most) override {
    if (tokens_.size() % 5 != 2 || most < 2) return {};
    return {(tokens_.back() + 1) % 8, (tokens_.back() + 2) % 8};
  }

 private:
  std::vector<TokenId> tokens_;
  size_t marked_ = 0;
};

// Few tokens are likely, so that texts repeat themselves in part.
std::vector<Request> requests_at(float temperature) {
  std::vector<Request> requests(6);
  for (int i = 0; i < std::ssize(requests); ++i) {
    for (int j = 0; j < 3 + 23 * i; ++j) requests[i].prompt.push_back(j * j % 7);
    requests[i].sampling = {.temperature = temperature,
                            .seed = static_cast<uint64_t>(i),
                            .max_tokens = 60 + i,
                            .logprobs = 2,
                            .return_logits = true};
    requests[i].priority = i;  // So that they start in order, and a small cache must preempt some.
    if (i > 0) requests[i].sampling.logit_bias = {{1, 40}, {2, 40}, {4, 40}};
  }
  requests[1].sampling.frequency_penalty = 0.7F;
  requests[1].sampling.presence_penalty = 0.3F;
  requests[1].sampling.repetition_penalty = 1.3F;
  requests[2].sampling.stop_tokens = {2};
  requests[2].sampling.min_tokens = 29;
  requests[3].sampling.banned_phrases = {{1, 1}, {2, 4, 2}};
  requests[3].sampling.prompt_logprobs = 1;
  requests[4].constraint = std::make_shared<Pattern>();
  requests[5].sampling.top_k = 3;
  requests[5].sampling.top_p = 0.9F;
  return requests;
}

void expect_same(const Update& expected, const Update& got) {
  ASSERT_EQ(got.finish, expected.finish) << (got.error ? got.error->what() : "");
  ASSERT_EQ(got.tokens.size(), expected.tokens.size());
  ASSERT_EQ(got.prompt_scores.size(), expected.prompt_scores.size());
  for (size_t i = 0; i < got.tokens.size(); ++i) {
    const ScoredToken& a = expected.tokens[i];
    const ScoredToken& b = got.tokens[i];
    ASSERT_TRUE(a.token == b.token && a.logprob == b.logprob && a.rank == b.rank &&
                a.top.at(1).logprob == b.top.at(1).logprob && !a.logits.empty() && a.logits == b.logits)
        << "at token " << i;
  }
}

// Knows each reply by its seed, and spoils one draft in five, so that runs are cut at every length.
class WellInformedDrafter final : public Drafter {
 public:
  explicit WellInformedDrafter(const std::vector<Update>& replies) : replies_(replies) {}

  void draft(std::span<DraftRequest> requests) override {
    for (DraftRequest& request : requests) {
      const std::vector<ScoredToken>& reply = replies_[request.sampling->seed].tokens;
      for (size_t i = request.sequence.tokens.size() - request.sequence.prompt_size; i < reply.size(); ++i) {
        request.drafts.push_back(reply[i].token + (random_() % 5 == 0 ? 1 : 0));
      }
    }
  }

 private:
  const std::vector<Update>& replies_;
  std::minstd_rand random_;
};

class SameBitsWithDrafts : public testing::TestWithParam<std::tuple<std::string_view, float>> {
 protected:
  static std::string_view architecture() { return std::get<0>(GetParam()); }
  static std::vector<Request> requests() { return requests_at(std::get<1>(GetParam())); }

  void SetUp() override {
    Engine plain(load(architecture(), options_with({}), shape_));
    info_ = plain.info();
    expected_ = run_requests(plain, requests());
    for (const Update& reply : expected_) ASSERT_GE(reply.tokens.size(), 29U);
  }

  // Alone, then together, which hits the pages that the first round published.
  EngineStats check(LoadedModel model) const {
    Engine engine(std::move(model));
    EXPECT_EQ(engine.info().fingerprint, info_.fingerprint);
    std::vector<Request> alone = requests();
    for (size_t i = 0; i < alone.size(); ++i) {
      SCOPED_TRACE(fmt::format("request {} alone", i));
      expect_same(expected_[i], run_request(engine, alone[i]));
    }
    const std::vector<Update> together = run_requests(engine, requests());
    for (size_t i = 0; i < together.size(); ++i) {
      SCOPED_TRACE(fmt::format("request {} in a batch", i));
      expect_same(expected_[i], together[i]);
    }
    const EngineStats stats = engine.stats();
    EXPECT_GT(accepted_by(stats), 10U);
    EXPECT_GT(stats.draft_tokens - accepted_by(stats), 10U) << "too few drafts were rejected";
    EXPECT_EQ(stats.used_pages, 0);
    return stats;
  }

  ModelShape shape_;
  EngineInfo info_;
  std::vector<Update> expected_;
};

TEST_P(SameBitsWithDrafts, OfEachMethod) {
  check(load(architecture(), options_with(ngram(4))));
  check(load(architecture(), options_with(draft_model("Gemma3ForCausalLM"))));

  SCOPED_TRACE("with long runs of drafts and few pages");
  EngineOptions options = options_with(ngram(11));
  options.kv_cache_memory_bytes = info_.page_bytes * static_cast<size_t>(pages_needed(info_, kContext) + 2);
  LoadedModel model = load(architecture(), options);
  model.drafter = std::make_unique<WellInformedDrafter>(expected_);
  const EngineStats stats = check(std::move(model));
  EXPECT_GT(stats.accepted_drafts.back(), 0U);
  EXPECT_GT(stats.preemptions, 0U);
}

// Full, windowed and latent attention, and each kind of recurrence.
INSTANTIATE_TEST_SUITE_P(Each, SameBitsWithDrafts,
                         testing::Combine(testing::Values(kLlama, "DeepseekV4ForCausalLM", "GptOssForCausalLM",
                                                          "Qwen3NextForCausalLM", "NemotronHForCausalLM",
                                                          "KimiLinearForCausalLM", "KimiK3ForCausalLM",
                                                          "GlmMoeDsaForCausalLM", "MiniMaxM3VLForCausalLM"),
                                          testing::Values(0.0F, 4.0F)));

// Families that put those together in ways of their own.
INSTANTIATE_TEST_SUITE_P(Mixed, SameBitsWithDrafts,
                         testing::Combine(testing::Values("DeepseekV32ForCausalLM", "Glm5NextForCausalLM",
                                                          "Qwen4ExpForCausalLM", "GraniteMoeHybridForCausalLM",
                                                          "Lfm2ForCausalLM", "Lfm2MoeForCausalLM",
                                                          "BailingMoeV3ForCausalLM", "SmolLM3ForCausalLM",
                                                          "MiMoForCausalLM", "MiMoV2FlashForCausalLM",
                                                          "Step3p5ForCausalLM", "PhimoeForCausalLM", "HYV3ForCausalLM"),
                                          testing::Values(0.0F)));

// Among eight tokens a random drafter is often right.
class SameBitsWithHiddenStates : public SameBitsWithDrafts {
 protected:
  SameBitsWithHiddenStates() { shape_.vocabulary = 8; }

  SpeculationOptions drafter(DraftMethod method, std::string_view name, std::string_view settings) const {
    SpeculationOptions options{.method = method, .max_drafts = 4, .model = "random", .adaptive = false};
    options.open_model = [=, shape = shape_](const SpeculationOptions&) {
      return std::shared_ptr(random_checkpoint(name, shape, dense_encoding(DType::bf16), settings));
    };
    return options;
  }
};

TEST_P(SameBitsWithHiddenStates, OfEachMethod) {
  for (const SpeculationOptions& speculation :
       {SpeculationOptions{.method = DraftMethod::mtp, .max_drafts = 3, .adaptive = false},
        drafter(DraftMethod::eagle3, "Eagle3LlamaForCausalLM",
                R"({"eagle_aux_hidden_state_layer_ids": [0, 1, 2], "num_hidden_layers": 1, "kv_lora_rank": null,
                    "draft_vocab_size": 7})"),
        drafter(DraftMethod::dflash, "DFlashDraftModel",
                R"({"dflash_config": {"target_layer_ids": [0, 1], "mask_token_id": 7},
                    "layer_types": ["sliding_attention", "full_attention"]})")}) {
    SCOPED_TRACE(name_of(speculation.method));
    EngineOptions options = options_with(speculation);
    const EngineInfo info = load(architecture(), options, shape_).info;
    // Where states take many pages, the smaller cache may never admit requests that come to outgrow it.
    uint64_t preemptions = 0;
    for (int halves = 3; halves <= 4 && preemptions == 0; ++halves) {
      options.kv_cache_memory_bytes = info.page_bytes * static_cast<size_t>(pages_needed(info, kContext) * halves / 2);
      preemptions = check(load(architecture(), options, shape_)).preemptions;
    }
    EXPECT_GT(preemptions, 0U);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, SameBitsWithHiddenStates,
                         testing::Combine(testing::Values("Qwen3_5ForCausalLM", "NemotronHForCausalLM",
                                                          "DeepseekV3ForCausalLM", "DeepseekV4ForCausalLM",
                                                          "Glm4MoeForCausalLM", "Glm5NextForCausalLM",
                                                          "Qwen4ExpForCausalLM", "Step3p5ForCausalLM"),
                                          testing::Values(0.0F, 4.0F)));

TEST(DraftModel, ThatIsTheTargetIsAlwaysRightAtAnyTemperature) {
  Engine engine(load(kLlama, options_with(draft_model(kLlama))));
  for (const float temperature : {0.0F, 1.0F}) {
    std::vector<Request> requests = requests_at(temperature);
    for (Request& request : requests) {
      request.constraint.reset();
      request.sampling = {.temperature = temperature, .top_k = 50, .seed = request.sampling.seed, .max_tokens = 40};
    }
    run_requests(engine, requests);
  }
  EXPECT_GT(engine.stats().draft_tokens, 300U);
  EXPECT_EQ(accepted_by(engine.stats()), engine.stats().draft_tokens);
}

// Each text is a sequence with its drafts, and comes with the logits from which they were picked.
using DraftLog = std::map<std::vector<TokenId>, std::vector<float>>;

class LoggedDrafter final : public Drafter {
 public:
  LoggedDrafter(std::unique_ptr<Drafter> inner, DraftLog& log) : inner_(std::move(inner)), log_(log) {}

  void draft(std::span<DraftRequest> requests) override {
    std::vector<std::vector<float>> logits(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) requests[i].logits = &logits[i];
    inner_->draft(requests);
    for (const DraftRequest& request : requests) {
      std::vector<TokenId> text(request.sequence.tokens.begin(), request.sequence.tokens.end());
      text.insert(text.end(), request.drafts.begin(), request.drafts.end());
      if (!request.drafts.empty()) log_[text] = *request.logits;
    }
  }
  void forget(RequestId id, int slot) override { inner_->forget(id, slot); }

 private:
  std::unique_ptr<Drafter> inner_;
  DraftLog& log_;
};

// The model when served is what tests/models/test_oracle.py holds to transformers.
TEST(DraftModel, HasTheLogitsThatItHasWhenServed) {
  constexpr std::string_view kDraft = "Gemma3ForCausalLM";
  DraftLog log;
  {
    EngineOptions options = options_with(draft_model(kDraft));
    options.kv_cache_memory_bytes = size_t{1} << 19;  // Pages are reused.
    LoadedModel model = load(kLlama, options);
    model.drafter = std::make_unique<LoggedDrafter>(std::move(model.drafter), log);
    Engine engine(std::move(model));
    run_requests(engine, requests_at(4));
    ASSERT_GT(engine.stats().preemptions, 0U);
  }
  ASSERT_GT(log.size(), 100U);
  Engine served(load(kDraft, options_with({})));
  for (const auto& [text, logits] : log) {
    const auto drafts = std::ssize(logits) / served.info().output_width;
    for (const ptrdiff_t draft : {ptrdiff_t{0}, drafts - 1}) {
      Request request{.prompt = {text.begin(), text.end() - drafts + draft}};
      request.sampling = {.max_tokens = 1, .return_logits = true};
      const std::vector<float> expected = run_request(served, request).tokens.at(0).logits;
      ASSERT_TRUE(std::equal(expected.begin(), expected.end(), logits.begin() + draft * std::ssize(expected)))
          << "draft " << draft << " of a text of " << text.size();
    }
  }
}

TEST(DraftModel, ThatDoesNotFitIsRefused) {
  const auto refuses = [](const SpeculationOptions& speculation, const std::string& reason) {
    EXPECT_THAT([&] { load(kLlama, options_with(speculation)); }, ThrowsMessage<Error>(HasSubstr(reason)));
  };
  refuses(draft_model(kLlama, {.vocabulary = 300}), "a vocabulary of 300, but the target's is 331");
  refuses(draft_model(kLlama, {.vocabulary = 3000}), "a vocabulary of 3000");
  refuses(draft_model("Qwen3NextForCausalLM"), "has recurrent layers");
  refuses(draft_model("BertModel"), "does not generate");
  refuses({.method = DraftMethod::draft_model}, "needs a model");
}

TEST(DraftModel, WithAShortContextAndAPaddedVocabularyDraftsAsFarAsItCan) {
  Engine engine(load(kLlama, options_with(draft_model(kLlama, {.vocabulary = 352, .context = 32}))));
  const Update reply = run_request(engine, {.prompt = {1, 2, 3}, .sampling = {.temperature = 4, .max_tokens = 100}});
  EXPECT_EQ(reply.tokens.size(), 100U);
  EXPECT_GT(engine.stats().draft_runs, 3U);
  EXPECT_LE(engine.stats().draft_runs, 29U);
}

}  // namespace
}  // namespace quire
