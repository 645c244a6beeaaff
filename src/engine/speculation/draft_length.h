#pragma once

namespace quire {

// The chance that a draft is accepted where the one before it was. Evidence fades towards a hopeful guess, so a
// sequence whose drafts failed is tried again now and then.
class Acceptance {
 public:
  double chance() const;
  void record(int offered, int accepted);
  void fade();

 private:
  double hits_ = 0;
  double trials_ = 0;
};

// Fits a line to the times of recent decoding steps against their tokens.
class StepTimes {
 public:
  // `usual_slope` stands in until steps of different sizes have been seen, and again when they no longer are.
  explicit StepTimes(double usual_slope) : usual_slope_(usual_slope), slope_(usual_slope) {}

  // What one more token adds to a step of one token, as a share of it.
  double slope() const { return slope_; }
  void record(int tokens, double seconds);

 private:
  double usual_slope_;
  double slope_;
  // Sums, with older steps weighed less.
  double steps_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
  double tokens_squared_ = 0;
  double products_ = 0;
};

// Costs are shares of what a sequence's token takes in a plain step.
struct DraftCosts {
  double fixed = 0;
  double offered = 0;   // For each draft.
  double accepted = 0;  // More for each accepted draft, where it must be run again.
};

struct DraftLength {
  int count = 0;
  double gain = 0;  // The expected tokens less their cost.
};

// The number of drafts, up to `most`, that gives the most tokens for the cost.
DraftLength best_draft_length(double chance, const DraftCosts& costs, int most);

}  // namespace quire
