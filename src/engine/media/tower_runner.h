#pragma once

#include <future>
#include <memory>
#include <vector>

#include "engine/media/tower_pass.h"
#include "program/work.h"
#include "runtime/compiler.h"
#include "runtime/steps/staging.h"

namespace quire {

// A tower whose batch limits are set, and what it takes on its device.
struct TowerPlan {
  Tower tower;
  CompileOptions limits;
  ProgramNeeds needs;
  size_t cache_bytes = 0;
  int pass_patches = 0;  // Frames share a pass up to so many.
};

// Runs a tower on its device, one pass at a time and a few layers at a time. Its arena is its own, so a pass may lie
// there while the model takes steps.
class TowerRunner {
 public:
  // Loads the weights.
  TowerRunner(const TowerPlan& plan, Backend& backend, FrameCache& cache);

  bool takes(Modality modality) const;
  std::optional<TokenId> placeholder() const { return tower_.placeholder; }
  DType row_type() const { return output_.type; }
  int row_width() const { return output_.width; }

  // Whether a pass has layers to go. One that no prompt waits for any more is dropped first.
  bool has_pass();
  // Starts one with as many as fit of these frames that it takes and that the cache lacks, and has them held.
  void start(std::span<PromptFrame> frames);
  // Enqueues layers until they have cost `work` multiply-adds, or the pass ends. Returns what they cost.
  double advance(double work);

  // Makes the frames of the pass that has ended ready, if their rows have come or `wait` is set.
  void collect(bool wait);
  // How many media it has encoded the last frame of.
  uint64_t encoded_media() const { return encoded_media_; }

 private:
  using FrameRows = std::vector<std::vector<std::byte>>;

  size_t row_bytes() const { return static_cast<size_t>(output_.width) * size_of(output_.type); }
  void make_room();
  void download();

  Tower tower_;
  Device& device_;
  FrameCache& frames_;
  int pass_patches_;
  std::vector<Work> work_;  // Of each entry point.
  ValueInfo output_;
  ArenaLayout::Place output_place_;
  std::unique_ptr<Buffer> cache_;
  std::unique_ptr<Executable> executable_;

  std::unique_ptr<TowerPass> running_;
  int next_entry_ = 0;
  std::future<FrameRows> running_room_;  // For each of its frames.
  std::unique_ptr<TowerPass> arriving_;
  std::future<FrameRows> arriving_room_;
  GrowingHostMemory landing_;
  std::unique_ptr<PendingCopy> copy_;
  uint64_t encoded_media_ = 0;
};

}  // namespace quire
