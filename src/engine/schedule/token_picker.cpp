#include "engine/schedule/token_picker.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/checked.h"
#include "runtime/sampling_math.h"

namespace quire {
namespace {

constexpr float kLeastTemperature = 1e-5F;
constexpr float kBan = -std::numeric_limits<float>::infinity();

// The device finds a few alternatives itself. More come from the whole row, on the host.
SampleRow row_reporting(std::optional<int> alternatives, bool return_logits) {
  const int wanted = alternatives.value_or(-1);
  const bool on_host = wanted > kMaxTopLogprobs;
  return {.top_logprobs = on_host ? 0 : wanted, .return_logits = return_logits || on_host};
}

std::vector<TokenLogprob> best_of(std::span<const float> logits, int count) {
  const auto logit = [&](TokenId id) { return logits[static_cast<size_t>(id)]; };
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](TokenId a, TokenId b) { return logit(a) != logit(b) ? logit(a) > logit(b) : a < b; });
  order.resize(static_cast<size_t>(count));

  const float best = logit(order.front());
  uint64_t total = 0;
  for (const float value : logits) total += mass_of(value - best);
  std::vector<TokenLogprob> top;
  top.reserve(order.size());
  for (const TokenId id : order) top.push_back({id, logprob_of(logit(id), best, total)});
  return top;
}

}  // namespace

TokenPicker::TokenPicker(const Request& request, int vocabulary)
    : request_(request), mask_words_(static_cast<size_t>(ceil_div(vocabulary, 32))) {
  const SamplingParams& sampling = request.sampling;
  for (const auto& [token, bias] : sampling.logit_bias) {
    Standing& standing = standing_of(token);
    edits_[standing.edit].bias = standing.bias = bias;
  }
  if (sampling.repetition_penalty != 1) {
    for (const TokenId token : request.prompt) {
      const size_t edit = standing_of(token).edit;
      edits_[edit].repetition = sampling.repetition_penalty;
    }
  }
  if (!sampling.allowed_tokens.empty()) allowed_.resize(mask_words_);
  for (const TokenId token : sampling.allowed_tokens) allowed_[static_cast<size_t>(token / 32)] |= 1U << token % 32;
}

TokenPicker::Standing& TokenPicker::standing_of(TokenId token) {
  const auto [entry, is_new] = standings_.try_emplace(token, Standing{.edit = edits_.size()});
  if (is_new) edits_.push_back({.token = token});
  return entry->second;
}

bool TokenPicker::has_penalties() const {
  const SamplingParams& sampling = request_.sampling;
  return sampling.repetition_penalty != 1 || sampling.frequency_penalty != 0 || sampling.presence_penalty != 0;
}

void TokenPicker::accept(TokenId token) {
  if (request_.constraint) request_.constraint->accept(token);
  if (!has_penalties()) return;
  const SamplingParams& sampling = request_.sampling;
  Standing& standing = standing_of(token);
  const float penalty = sampling.frequency_penalty * static_cast<float>(++standing.count) + sampling.presence_penalty;
  edits_[standing.edit] = {.token = token, .repetition = sampling.repetition_penalty, .bias = standing.bias - penalty};
}

// `edits` are a copy of `edits_`.
void TokenPicker::keep_repetition_to_window(std::span<const TokenId> reply, std::span<LogitEdit> edits) const {
  for (LogitEdit& edit : edits) edit.repetition = 1;
  auto left = static_cast<size_t>(request_.sampling.repetition_window);
  for (const std::span<const TokenId> part : {reply, std::span<const TokenId>(request_.prompt)}) {
    const std::span<const TokenId> recent = part.last(std::min(left, part.size()));
    for (const TokenId token : recent)
      edits[standings_.at(token).edit].repetition = request_.sampling.repetition_penalty;
    left -= recent.size();
  }
}

void TokenPicker::append_edits(std::span<const TokenId> reply, SampleBatch& batch) const {
  const SamplingParams& sampling = request_.sampling;
  std::vector<TokenId> banned;
  if (std::ssize(reply) < sampling.min_tokens) banned = sampling.stop_tokens;
  for (const std::span<const TokenId> phrase : sampling.banned_phrases) {
    const auto lead = phrase.first(phrase.size() - 1);
    if (reply.size() >= lead.size() && std::ranges::equal(reply.last(lead.size()), lead))
      banned.push_back(phrase.back());
  }
  std::ranges::sort(banned);
  banned.erase(std::unique(banned.begin(), banned.end()), banned.end());

  const size_t first = batch.edits.size();
  batch.edits.insert(batch.edits.end(), edits_.begin(), edits_.end());
  if (sampling.repetition_window > 0 && sampling.repetition_penalty != 1) {
    keep_repetition_to_window(reply, std::span(batch.edits).subspan(first));
  }
  for (const TokenId token : banned) {
    if (const auto standing = standings_.find(token); standing != standings_.end()) {
      batch.edits[first + standing->second.edit].bias = kBan;
    } else {
      batch.edits.push_back({.token = token, .bias = kBan});
    }
  }
}

int32_t TokenPicker::append_mask(SampleBatch& batch) const {
  if (!request_.constraint && allowed_.empty()) return -1;
  const size_t first = batch.masks.size();
  batch.masks.resize(first + mask_words_);
  const std::span<uint32_t> mask = std::span(batch.masks).subspan(first);
  const bool constrained = request_.constraint && request_.constraint->fill_mask(mask);
  if (!constrained && allowed_.empty()) {
    batch.masks.resize(first);
    return -1;
  }
  for (size_t i = 0; i < allowed_.size(); ++i) mask[i] = constrained ? mask[i] & allowed_[i] : allowed_[i];
  return static_cast<int32_t>(first / mask_words_);
}

// The row's edits, and its mask if it has one, are the batch's last.
void TokenPicker::apply(const LogitChanges& changes, SampleRow& row, SampleBatch& batch) const {
  std::unordered_map<TokenId, size_t> places;
  for (auto at = static_cast<size_t>(row.first_edit); at < batch.edits.size() && !changes.biases.empty(); ++at) {
    places.emplace(batch.edits[at].token, at);
  }
  for (const auto& [token, bias] : changes.biases) {
    const auto [place, is_new] = places.try_emplace(token, batch.edits.size());
    if (is_new) batch.edits.push_back({.token = token});
    batch.edits[place->second].bias += bias;
  }
  if (changes.allowed.empty()) return;
  std::vector<uint32_t> allowed(mask_words_);
  for (const TokenId token : changes.allowed) allowed[static_cast<size_t>(token / 32)] |= 1U << token % 32;
  if (row.mask < 0) {
    row.mask = static_cast<int32_t>(batch.masks.size() / mask_words_);
    batch.masks.resize(batch.masks.size() + mask_words_, ~0U);
  }
  const std::span<uint32_t> mask = std::span(batch.masks).last(mask_words_);
  for (size_t i = 0; i < mask_words_; ++i) mask[i] &= allowed[i];
}

void TokenPicker::append_row(std::span<const TokenId> reply, SampleBatch& batch) const {
  const SamplingParams& sampling = request_.sampling;
  SampleRow row = row_reporting(sampling.logprobs, sampling.return_logits);
  set_randomness(sampling, static_cast<uint32_t>(request_.prompt.size() + reply.size()), batch.sampled_tokens, row);
  row.mask = append_mask(batch);
  row.first_edit = static_cast<int32_t>(batch.edits.size());
  append_edits(reply, batch);
  for (const LogitsRule& rule : request_.rules) apply(rule(request_.prompt, reply), row, batch);
  row.edit_count = static_cast<int32_t>(batch.edits.size()) - row.first_edit;
  batch.rows.push_back(row);
}

// Whether the batch's last row may pick the token, and the reply then goes on.
bool TokenPicker::may_go_on_with(TokenId token, const SampleBatch& batch) const {
  const std::vector<TokenId>& stops = request_.sampling.stop_tokens;
  if (std::ranges::find(stops, token) != stops.end()) return false;
  const int32_t mask = batch.rows.back().mask;
  return mask < 0 || (batch.masks[mask * mask_words_ + token / 32] >> token % 32 & 1) != 0;
}

void TokenPicker::append_draft_rows(std::span<const TokenId> reply, std::span<TokenId> drafts, SampleBatch& batch) {
  if (drafts.empty()) return;
  if (request_.constraint && !request_.constraint->mark()) {
    std::ranges::fill(drafts, -1);
    return;
  }
  const std::vector<LogitEdit> true_edits = edits_;
  std::vector<TokenId> guessed(reply.begin(), reply.end());
  size_t rows = 0;
  try {
    for (; rows < drafts.size() && may_go_on_with(drafts[rows], batch); ++rows) {
      accept(drafts[rows]);
      guessed.push_back(drafts[rows]);
      append_row(guessed, batch);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it comes again if the reply does get there.
  }
  std::ranges::fill(drafts.subspan(rows), -1);

  if (request_.constraint) request_.constraint->rewind();
  if (!has_penalties()) return;
  for (const TokenId token : std::span(guessed).subspan(reply.size())) --standings_.at(token).count;
  for (const LogitEdit& added : std::span(edits_).subspan(true_edits.size())) standings_.erase(added.token);
  edits_ = true_edits;
}

void set_randomness(const SamplingParams& sampling, uint32_t position, int sampled_tokens, SampleRow& row) {
  if (sampling.temperature < kLeastTemperature) return;
  row.noise_key = noise_key(sampling.seed, sampling.choice, position);
  row.temperature = sampling.temperature;
  row.min_p = sampling.min_p;
  row.top_k = sampling.top_k < sampled_tokens ? sampling.top_k : 0;
  row.top_p = sampling.top_p;
}

SampleRow scoring_row(TokenId token, const SamplingParams& sampling) {
  SampleRow row = row_reporting(sampling.prompt_logprobs, sampling.return_logits);
  row.forced_token = token;
  return row;
}

ScoredToken to_scored_token(const SampleOutput& output, std::span<const float> logits, int alternatives,
                            bool keep_logits) {
  ScoredToken scored{.token = output.token, .logprob = output.logprob, .rank = output.rank};
  if (alternatives > kMaxTopLogprobs) {
    scored.top = best_of(logits, alternatives);
  } else {
    for (size_t i = 0; std::cmp_less(i, alternatives); ++i) {
      scored.top.push_back({output.top_tokens[i], output.top_logprobs[i]});
    }
  }
  if (keep_logits) scored.logits.assign(logits.begin(), logits.end());
  return scored;
}

}  // namespace quire
