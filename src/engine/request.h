#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/logits_rule.h"
#include "base/medium.h"
#include "base/token.h"
#include "base/token_constraint.h"
#include "program/task.h"

namespace quire {

struct Adapter;
struct SourceRows;

struct SamplingParams {
  float temperature = 1;  // 0, or anything tiny, is greedy.
  int top_k = 0;          // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
  uint32_t choice = 0;  // Which of a request's `n` replies this is; each has its own noise.

  float repetition_penalty = 1;  // On tokens of the prompt and the reply.
  int repetition_window = 0;     // If positive, only on this many last ones.
  float frequency_penalty = 0;   // On tokens of the reply, as is the next.
  float presence_penalty = 0;
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::vector<TokenId> allowed_tokens;               // Empty allows all.
  std::vector<std::vector<TokenId>> banned_phrases;  // The last token is banned where the reply ends with the others.

  int max_tokens = 16;               // 0 only scores the prompt. With the prompt, it must fit the context.
  int min_tokens = 0;                // Until then the stop tokens are banned.
  std::vector<TokenId> stop_tokens;  // The engine knows no others: the caller lists the model's end tokens here.

  // How many best alternatives to report with each token's logprob. Unset: no logprobs.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  bool return_logits = false;  // Each scored token also carries its whole row of raw logits.
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;
};

// Logprobs are raw: those of the model's logits before any penalty, mask or temperature.
struct ScoredToken {
  TokenId token = 0;
  float logprob = 0;
  int rank = 0;
  std::vector<TokenLogprob> top;
  std::vector<float> logits;
};

enum class FinishReason { stop, length, cancelled, error };

using Clock = std::chrono::steady_clock;

struct RequestStats {
  int cached_tokens = 0;  // Prompt tokens that the prefix cache supplied.
  int preemptions = 0;
  Clock::time_point submitted;
  Clock::time_point first_scheduled;  // The epoch until it happens, as is the next.
  Clock::time_point first_token;
};

// What a request gained in one step.
struct Update {
  // Only in the first update, and only if asked for: one entry for each prompt token after the first.
  std::vector<ScoredToken> prompt_scores;
  std::vector<ScoredToken> tokens;     // A stop token is included.
  std::optional<FinishReason> finish;  // Set in the last update, which every request gets exactly once.
  std::optional<Error> error;          // With FinishReason::error.
  RequestStats stats;
  std::vector<float> pooled;  // The result of a request that pools.
};

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  std::shared_ptr<TokenConstraint> constraint;
  std::vector<LogitsRule> rules;  // Their tokens lie in the vocabulary, and no bias is NaN or +infinity.
  int64_t priority = 0;           // Lower goes first.
  // The same for all the choices and prompts of one API request, which together get one request's share of the engine.
  // 0: a group of its own.
  uint64_t group = 0;
  std::string cache_salt;
  // Requests with one non-zero number here share their common prompt's pages even where prefix caching is off.
  uint64_t sharing_group = 0;

  // Set if and only if the model does not generate. `sampling` then plays no part, and there is one update.
  std::optional<Pooling> pooling;
  int32_t second_segment = INT32_MAX;  // Where the second text of a pair starts in the prompt.

  std::shared_ptr<const Adapter> adapter;    // From read_adapter(). Null: the base model.
  std::shared_ptr<const SourceRows> source;  // Set if and only if the model is an encoder-decoder.
  std::shared_ptr<const PromptMedia> media;  // Null: the prompt is text alone.

  // Called on the engine's thread, so it must only hand the update on. It may call submit() and cancel().
  std::function<void(Update)> on_update;
};

using RequestId = uint64_t;

}  // namespace quire
