#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "serving/generation/generation_request.h"
#include "serving/generation/prompt_encoding.h"
#include "serving/generation/stop_strings.h"
#include "serving/model/served_model.h"
#include "text/grammar/reasoning.h"

namespace quire {

// How replies to a conversation are parsed.
struct ReplyParsing {
  ReplyFormat format;
  std::string prompt;
  Field tools;  // Absent where no calls are looked for.
  bool parallel_calls = true;
  bool calls_only_at_start = false;
};

// How a reply that may begin with reasoning does so.
struct ReplyOpening {
  ReplyFormat format;
  ReasoningStart start = ReasoningStart::undecided;
};

// A request with everything looked up, encoded, compiled and checked. Its `request` no longer holds the prompts, and
// its `sampling` is complete but for the seed, the choice and max_tokens.
struct PreparedRequest {
  GenerationRequest request;
  std::vector<EncodedPrompt> prompts;
  std::shared_ptr<const Tokenizer> tokenizer;  // Null where the model is served without one.
  std::vector<TokenId> own_stop_tokens;        // Those that the request named.
  std::vector<StopString> stops;
  std::vector<StopString> closing_stops;  // Those that hold the marker that ends reasoning, and so match there too.
  std::optional<ReplyOpening> opening;    // Set where `stops` must wait for the answer.
  bool continues_prompt = true;           // False where the reply is a new message.
  // A new message loses the space that SentencePiece puts first, unless a grammar has matched that space.
  bool keeps_first_space = true;
  std::optional<ReplyParsing> parsing;
  std::shared_ptr<const Grammar> grammar;
  std::optional<ReasoningRule> reasoning;
  std::vector<LogitsRule> rules;

  int choices() const { return static_cast<int>(prompts.size()) * request.n; }
  const EncodedPrompt& prompt_of(int choice) const { return prompts[static_cast<size_t>(choice / request.n)]; }
  // As the request gave it, or else decoded; empty where there is no tokenizer.
  std::string prompt_text(int choice) const;
  // Each prompt of a list has its own, with which it gives the same replies alone. The first has the request's.
  int64_t seed_of_prompt(int prompt) const;
  // All but its callback and its sharing group.
  Request engine_request(int choice) const;
};

// This may take seconds.
PreparedRequest prepare_request(ServedModel& model, GenerationRequest request);

}  // namespace quire
