#include <algorithm>
#include <numeric>

#include "runtime/sampling_math.h"
#include "verify/harness/reference/reference.h"

namespace quire::harness {
namespace {

std::vector<TokenId> best_first(std::span<const float> logits) {
  std::vector<TokenId> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::stable_sort(tokens.begin(), tokens.end(), [&](TokenId a, TokenId b) { return logits[a] > logits[b]; });
  return tokens;
}

std::vector<float> edited(std::span<const float> unedited, const SampleBatch& batch, const SampleRow& row) {
  std::vector<float> logits(unedited.begin(), unedited.end());
  for (const LogitEdit& edit : std::span(batch.edits).subspan(row.first_edit, row.edit_count)) {
    logits[edit.token] = edit_logit(logits[edit.token], edit);
  }
  for (size_t token = 0; row.mask >= 0 && token < logits.size(); ++token) {
    if ((batch.masks[row.mask * ((logits.size() + 31) / 32) + token / 32] >> token % 32 & 1) == 0) {
      logits[token] = -INFINITY;
    }
  }
  logits.resize(batch.sampled_tokens);
  return logits;
}

// Gives -1 if every token is banned.
TokenId pick(const std::vector<float>& logits, const SampleRow& row) {
  std::vector<TokenId> kept = best_first(logits);
  std::erase_if(kept, [&](TokenId token) { return logits[token] == -INFINITY; });
  if (kept.empty()) return -1;
  if (row.temperature == 0) return kept.front();

  const float best = logits[kept.front()];
  const auto scaled = [&](TokenId token) { return scaled_logit(logits[token], best, row.temperature); };
  const auto cut_below = [&](TokenId last) {
    std::erase_if(kept, [&](TokenId token) { return logits[token] < logits[last]; });
  };
  std::erase_if(kept, [&](TokenId token) { return portable_exp(scaled(token)) < row.min_p; });
  if (row.top_k > 0 && std::ssize(kept) > row.top_k) cut_below(kept[row.top_k - 1]);
  if (row.top_p < 1) {
    std::vector<uint64_t> mass;
    for (const TokenId token : kept) mass.push_back((mass.empty() ? 0 : mass.back()) + mass_of(scaled(token)));
    cut_below(kept[std::ranges::lower_bound(mass, top_p_mass(mass.back(), row.top_p)) - mass.begin()]);
  }
  std::ranges::sort(kept);
  return std::ranges::max(kept, {}, [&](TokenId token) { return scaled(token) + gumbel_noise(row.noise_key, token); });
}

SampleOutput sample_row(std::span<const float> logits, const SampleBatch& batch, const SampleRow& row) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return {.status = SampleStatus::not_finite};
  }
  SampleOutput output{.token = row.forced_token >= 0 ? row.forced_token : pick(edited(logits, batch, row), row)};
  if (output.token < 0) return {.status = SampleStatus::all_banned};
  if (row.top_logprobs < 0) return output;

  const std::vector<TokenId> order = best_first(logits);
  const float best = logits[order.front()];
  uint64_t total = 0;
  for (const float logit : logits) total += mass_of(logit - best);
  output.logprob = logprob_of(logits[output.token], best, total);
  output.rank = 1 + static_cast<int>(std::ranges::count_if(logits, [&](float x) { return x > logits[output.token]; }));
  for (int i = 0; i < row.top_logprobs && i < std::ssize(order); ++i) {
    output.top_tokens[i] = order[i];
    output.top_logprobs[i] = logprob_of(logits[order[i]], best, total);
  }
  return output;
}

}  // namespace

std::vector<SampleOutput> reference_sample(std::span<const float> logits, const SampleBatch& batch) {
  const size_t vocabulary = logits.size() / batch.rows.size();
  std::vector<SampleOutput> outputs;
  for (const SampleRow& row : batch.rows) {
    outputs.push_back(sample_row(logits.subspan(outputs.size() * vocabulary, vocabulary), batch, row));
  }
  return outputs;
}

}  // namespace quire::harness
