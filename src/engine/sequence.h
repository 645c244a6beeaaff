#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/page_cache.h"
#include "engine/request.h"
#include "engine/token_picker.h"

namespace quire {

// A request inside the engine. The scheduler runs a step ahead of the results, so it counts work when it is enqueued.
struct Sequence {
  Sequence(RequestId request_id, Request accepted, int vocabulary)
      : id(request_id), request(std::move(accepted)), picker(request, vocabulary), tokens(request.prompt) {}
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;

  int prompt_size() const { return static_cast<int>(request.prompt.size()); }
  int known() const { return static_cast<int>(tokens.size()); }
  std::span<const TokenId> reply() const { return std::span(tokens).subspan(request.prompt.size()); }

  // Positions before this one have their logits scored against the prompt's next token.
  int scoring_end() const { return request.sampling.prompt_logprobs ? prompt_size() - 1 : 0; }

  // Positions before this one can be computed now. The last token that a request may have is never an input.
  int computable_end() const {
    if (request.sampling.max_tokens == 0) return scoring_end();
    return std::min(known() + picks_in_flight, prompt_size() + request.sampling.max_tokens - 1);
  }

  RequestId id;
  Request request;
  TokenPicker picker;
  RequestStats stats;
  bool finished = false;

  std::vector<TokenId> tokens;  // The prompt, then the reply as far as the host knows it.
  int picks_in_flight = 0;
  int pick_row = 0;  // The output row of the latest of them.

  int enqueued = 0;         // Positions whose keys and values are, or will be, in `pages`.
  int scores_enqueued = 0;  // Preemption does not undo this: those results still arrive.
  std::vector<ScoredToken> prompt_scores;

  std::vector<PageId> pages;
  std::vector<Digest> prefixes;  // Of the tokens up to the end of each whole page.
  int published_pages = 0;
};

using SequencePtr = std::shared_ptr<Sequence>;

}  // namespace quire
