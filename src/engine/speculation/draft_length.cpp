#include "engine/speculation/draft_length.h"

#include <algorithm>

namespace quire {
namespace {

constexpr double kGuessedChance = 0.75;
constexpr double kGuessedTrials = 2;
constexpr double kEvidenceKept = 0.97;

constexpr double kTimesKept = 0.99;
constexpr double kUsualSlopeWeight = 8;  // In squared tokens.
constexpr double kLeastSlope = 0.001;
// A step that takes this many times its share was held up by something else, such as a graph's capture.
constexpr double kMostSurprise = 2;

}  // namespace

double Acceptance::chance() const { return (hits_ + kGuessedChance * kGuessedTrials) / (trials_ + kGuessedTrials); }

// Drafts after a rejected one were never tried.
void Acceptance::record(int offered, int accepted) {
  hits_ += accepted;
  trials_ += std::min(offered, accepted + 1);
}

void Acceptance::fade() {
  hits_ *= kEvidenceKept;
  trials_ *= kEvidenceKept;
}

void StepTimes::record(int tokens, double seconds) {
  const auto one_token_seconds = [this](double slope) { return seconds_ / (steps_ + slope * (tokens_ - steps_)); };
  if (seconds <= 0) return;
  if (steps_ > 0) seconds = std::min(seconds, kMostSurprise * one_token_seconds(slope_) * (1 + slope_ * (tokens - 1)));
  const double size = tokens;
  steps_ = kTimesKept * steps_ + 1;
  tokens_ = kTimesKept * tokens_ + size;
  seconds_ = kTimesKept * seconds_ + seconds;
  tokens_squared_ = kTimesKept * tokens_squared_ + size * size;
  products_ = kTimesKept * products_ + size * seconds;

  const double spread = std::max(tokens_squared_ - tokens_ * tokens_ / steps_, 0.0);
  const double usual = usual_slope_ * one_token_seconds(usual_slope_);
  const double each =
      (products_ - tokens_ * seconds_ / steps_ + kUsualSlopeWeight * usual) / (spread + kUsualSlopeWeight);
  const double first = (seconds_ - each * (tokens_ - steps_)) / steps_;
  slope_ = first <= each ? 1 : std::max(each / first, kLeastSlope);
}

DraftLength best_draft_length(double chance, const DraftCosts& costs, int most) {
  DraftLength best;
  double best_rate = 1;
  double reach = 1;
  double tokens = 1;
  double cost = 1 + costs.fixed;
  for (int count = 1; count <= most; ++count) {
    reach *= chance;
    tokens += reach;
    cost += costs.offered + reach * costs.accepted;
    if (tokens > best_rate * cost) {
      best = {count, tokens - cost};
      best_rate = tokens / cost;
    }
  }
  return best;
}

}  // namespace quire
