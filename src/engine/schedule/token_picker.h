#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "engine/request.h"
#include "runtime/batch.h"

namespace quire {

// Turns one request's sampling settings, and its reply so far, into rows for the device's sampler.
class TokenPicker {
 public:
  // `request` must outlive the picker.
  TokenPicker(const Request& request, int vocabulary);

  // Appends the row that picks the token after `reply`. If the constraint or a rule throws, no row is appended.
  void append_row(std::span<const TokenId> reply, SampleBatch& batch) const;

  // After append_row(), appends the row that picks the token after each draft, as if it had been accepted. It stops at
  // one that cannot be, and sets that draft and the rest to -1.
  void append_draft_rows(std::span<const TokenId> reply, std::span<TokenId> drafts, SampleBatch& batch);

  void accept(TokenId token);

 private:
  struct Standing {
    size_t edit = 0;  // An index into `edits_`.
    float bias = 0;   // From logit_bias.
    int count = 0;    // In the reply.
  };

  Standing& standing_of(TokenId token);
  bool has_penalties() const;
  bool may_go_on_with(TokenId token, const SampleBatch& batch) const;
  void keep_repetition_to_window(std::span<const TokenId> reply, std::span<LogitEdit> edits) const;
  void append_edits(std::span<const TokenId> reply, SampleBatch& batch) const;
  void apply(const LogitChanges& changes, SampleRow& row, SampleBatch& batch) const;
  int32_t append_mask(SampleBatch& batch) const;

  const Request& request_;
  size_t mask_words_;
  std::vector<LogitEdit> edits_;
  std::unordered_map<TokenId, Standing> standings_;
  std::vector<uint32_t> allowed_;  // A mask; empty allows all.
};

// Gives a row the temperature, filters and noise with which the token at `position` is picked.
void set_randomness(const SamplingParams& sampling, uint32_t position, int sampled_tokens, SampleRow& row);

// The row that scores a known token.
SampleRow scoring_row(TokenId token, const SamplingParams& sampling);

// `logits` is the row's logits where it asked for them, and else empty. `alternatives` is how many to report.
ScoredToken to_scored_token(const SampleOutput& output, std::span<const float> logits, int alternatives,
                            bool keep_logits);

}  // namespace quire
