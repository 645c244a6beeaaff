// The scheduler, the cache and the step loop, driven by seeded traffic against a device that is only bookkeeping.

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "backend/sampling_math.h"
#include "engine/run_requests.h"
#include "engine/stepper.h"

namespace quire {
namespace {

constexpr int kVocabulary = 5;

uint64_t extend(uint64_t state, TokenId token) { return mix_bits(state + static_cast<uint64_t>(token) + 1); }
TokenId pick(uint64_t state) { return static_cast<TokenId>(state % kVocabulary); }
float logprob(uint64_t state) { return -static_cast<float>(state >> 44); }

// A cache entry is a hash of its token and all before it, and a token's "logits" are that hash. So a page that is
// stale, shared wrongly or not yet written changes the reply.
class HashingExecutable final : public Executable {
 public:
  explicit HashingExecutable(const EngineInfo& info)
      : info_(info), entries_(static_cast<size_t>(info.pages) * static_cast<size_t>(info.page_tokens)) {}

  void forward(const Batch& batch) override {
    EXPECT_LE(std::ssize(batch.tokens), info_.max_num_batched_tokens);
    EXPECT_LE(std::ssize(batch.sequences), info_.max_num_seqs);
    EXPECT_LE(std::ssize(batch.outputs), info_.max_outputs);
    std::vector<uint64_t> states;
    for (const BatchSequence& sequence : batch.sequences) {
      EXPECT_GT(sequence.token_count, 0);
      uint64_t state = 0;
      for (int position = 0; position < sequence.first_position + sequence.token_count; ++position) {
        const int page_index = sequence.first_page + position / info_.page_tokens;
        const int slot =
            batch.pages.at(static_cast<size_t>(page_index)) * info_.page_tokens + position % info_.page_tokens;
        Entry& entry = entries_.at(static_cast<size_t>(slot));
        if (position >= sequence.first_position) {
          const TokenId token = batch.tokens.at(states.size());
          entry.token = token >= 0 ? token : sampled_.at(static_cast<size_t>(~token)).token;
          entry.state = states.emplace_back(extend(state, entry.token));
        }
        state = extend(state, entry.token);
        ASSERT_EQ(entry.state, state) << "position " << position << " holds another prefix's entry";
      }
    }
    outputs_.clear();
    for (const int32_t row : batch.outputs) outputs_.push_back(states.at(static_cast<size_t>(row)));
  }

  void sample(const SampleBatch& batch) override {
    ASSERT_EQ(batch.rows.size(), outputs_.size());
    sampled_.clear();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TokenId forced = batch.rows[i].forced_token;
      sampled_.push_back({.token = forced >= 0 ? forced : pick(outputs_[i]), .logprob = logprob(outputs_[i])});
    }
  }

  void collect(SampleResult& result) override { result.rows = sampled_; }
  Buffer& arena() override { fail("the simulation has no arena"); }

 private:
  struct Entry {
    TokenId token = 0;
    uint64_t state = 0;
  };
  EngineInfo info_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> outputs_;
  std::vector<SampleOutput> sampled_;
};

void check_reply(const Request& request, const Update& reply) {
  const SamplingParams& sampling = request.sampling;
  const bool cancelled = reply.finish == FinishReason::cancelled;
  if (!cancelled) {
    ASSERT_EQ(reply.prompt_scores.size(), sampling.prompt_logprobs ? request.prompt.size() - 1 : 0);
  }
  uint64_t state = 0;
  for (size_t i = 0; i < request.prompt.size(); ++i) {
    state = extend(state, request.prompt[i]);
    if (i >= reply.prompt_scores.size()) continue;
    ASSERT_EQ(reply.prompt_scores[i].token, request.prompt[i + 1]);
    ASSERT_EQ(reply.prompt_scores[i].logprob, logprob(state));
  }
  bool stopped = false;
  for (const ScoredToken& scored : reply.tokens) {
    ASSERT_FALSE(stopped);
    ASSERT_EQ(scored.token, pick(state));
    stopped = !sampling.stop_tokens.empty() && scored.token == sampling.stop_tokens.front();
    state = extend(state, scored.token);
  }
  if (cancelled) return;
  ASSERT_EQ(reply.finish, stopped ? FinishReason::stop : FinishReason::length);
  ASSERT_TRUE(stopped || std::ssize(reply.tokens) == sampling.max_tokens);
}

class Simulation {
 public:
  explicit Simulation(unsigned seed) : random_(seed) {
    info_ = {.vocabulary = kVocabulary, .max_model_len = 48, .page_tokens = 1 << between(0, 3)};
    info_.max_num_seqs = between(1, 9);
    info_.max_num_batched_tokens = between(1, 60);
    info_.max_outputs = std::min(between(info_.max_num_seqs, 12), info_.max_num_batched_tokens);
    info_.pages = between(48, 130) / info_.page_tokens;
    info_.prefix_caching = between(0, 3) > 0;
  }

  EngineStats run() {
    HashingExecutable executable(info_);
    Stepper stepper(info_, executable);
    constexpr size_t kRequests = 40;
    for (int steps = 0; requests_.size() < kRequests || !stepper.is_idle(); ++steps) {
      if (steps > 5000) fail("a request starves");
      while (requests_.size() < kRequests && between(0, 2) == 0) stepper.add(next_sequence());
      if (between(0, 20) == 0) stepper.cancel(static_cast<RequestId>(between(0, kRequests)));
      if (between(0, 100) == 0) stepper.forget_prefixes();
      stepper.step();
      stepper.deliver();
    }
    for (const auto& [id, request] : requests_) check_reply(request, replies_[id]);
    return stepper.stats();
  }

 private:
  int between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  SequencePtr next_sequence() {
    Request request{.priority = between(0, 2), .sharing_group = static_cast<uint64_t>(between(0, 1))};
    const int size = between(1, 36);
    const int turning_point = between(0, 40);
    for (int i = 0; i < size; ++i) request.prompt.push_back(i < turning_point ? i % 2 : between(0, kVocabulary - 1));
    request.sampling.max_tokens = between(0, 5) == 0 ? 0 : between(1, info_.max_model_len - size);
    if (between(0, 2) == 0) request.sampling.stop_tokens = {0};
    if (between(0, 3) == 0) request.sampling.prompt_logprobs = 0;
    const RequestId id = requests_.size();
    request.on_update = [&reply = replies_[id]](Update update) {
      EXPECT_FALSE(reply.finish) << "an update came after the last";
      append_update(reply, std::move(update));
    };
    return std::make_shared<Sequence>(id, requests_[id] = request, kVocabulary);
  }

  std::mt19937 random_;
  EngineInfo info_;
  std::map<RequestId, Request> requests_;
  std::map<RequestId, Update> replies_;
};

TEST(StepperSimulation, EveryReplyIsRightAndNoPageLeaks) {
  uint64_t preemptions = 0;
  uint64_t hits = 0;
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const EngineStats stats = Simulation(seed).run();
    EXPECT_EQ(stats.used_pages + stats.running + stats.waiting, 0);
    preemptions += stats.preemptions;
    hits += stats.cache_hit_tokens;
  }
  EXPECT_GT(preemptions, 1000U);
  EXPECT_GT(hits, 10000U);
}

}  // namespace
}  // namespace quire
