#pragma once

#include <span>
#include <vector>

#include "backend/cuda/attention/work.h"
#include "backend/cuda/capabilities.h"
#include "program/program.h"
#include "runtime/compiler.h"

namespace quire::cuda {

// How many tiles' results may wait in the scratch space.
int max_partials(const CompileOptions& options);

// Shares a batch out between the two attention kernels, and a long text between blocks. Every way gives the same bits,
// so this is a matter of speed alone. The costliest items come first.
class AttentionSchedule {
 public:
  AttentionSchedule(const Program& program, const CompileOptions& options, const Capabilities& device);

  void plan(std::span<const BatchSequence> sequences);

  const std::vector<DecodeItem>& decode() const { return decode_; }
  const std::vector<PrefillItem>& prefill() const { return prefill_; }
  bool shares_long_text() const { return shares_long_text_; }
  // No batch of this many tokens has more decode items.
  int decode_bound(int tokens) const { return tokens + busy_items_; }

 private:
  int max_partials_;
  int busy_items_;  // This many keep the card's memory busy.
  int wave_items_;  // For latent caches, whose blocks fill a multiprocessor each: how many run at once. Otherwise 0.
  bool shares_long_text_ = false;
  std::vector<DecodeItem> decode_;
  std::vector<PrefillItem> prefill_;
};

}  // namespace quire::cuda
