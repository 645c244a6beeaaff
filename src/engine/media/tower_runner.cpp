#include "engine/media/tower_runner.h"

#include <algorithm>
#include <utility>

#include "runtime/steps/row_copies.h"

namespace quire {

TowerRunner::TowerRunner(const TowerPlan& plan, Backend& backend, FrameCache& cache)
    : tower_(plan.tower),
      device_(*backend.device),
      frames_(cache),
      pass_patches_(plan.pass_patches),
      output_(tower_.program.value(tower_.output)),
      output_place_(plan.needs.arena[tower_.output]),
      cache_(device_.allocate(plan.cache_bytes)),
      executable_(backend.compiler->compile(tower_.program, plan.limits, *cache_)) {
  for (const EntryPoint& entry : tower_.program.entries) work_.push_back(work_of(tower_.program, entry));
  tower_.program = {};
}

bool TowerRunner::takes(Modality modality) const { return std::ranges::count(tower_.modalities, modality) > 0; }

bool TowerRunner::has_pass() {
  // The cache and the pass hold each frame.
  const auto is_wanted = [](const PromptFrame& frame) { return frame.encoded.use_count() > 2; };
  if (running_ && std::ranges::none_of(running_->frames(), is_wanted)) {
    for (const PromptFrame& frame : running_->frames()) frames_.erase(frame.key);
    running_.reset();
  }
  return running_ != nullptr;
}

void TowerRunner::start(std::span<PromptFrame> frames) {
  std::vector<PromptFrame> taken;
  int64_t patches = 0;
  for (PromptFrame& frame : frames) {
    if (frame.encoded || !takes(frame.medium->modality) || (frame.encoded = frames_.find(frame.key))) continue;
    patches += frame.grid().patches();
    if (!taken.empty() && (patches > pass_patches_ || taken.size() == TowerPass::kMostFrames)) break;
    frame.encoded = frames_.add(frame.key);
    taken.push_back(frame);
  }
  if (taken.empty()) return;
  running_ = std::make_unique<TowerPass>(tower_, std::move(taken), device_.info().page_tokens);
  next_entry_ = 0;
  make_room();
}

// Touching new memory for the rows can take longer than a GPU takes to compute them, so another thread does it
// meanwhile.
void TowerRunner::make_room() {
  std::vector<size_t> sizes;
  for (const PromptFrame& frame : running_->frames()) {
    sizes.push_back(static_cast<size_t>(frame.grid().patches() / tower_.block_patches()) * row_bytes());
  }
  running_room_ = std::async([sizes] { return FrameRows(sizes.begin(), sizes.end()); });
}

double TowerRunner::advance(double work) {
  if (copy_) copy_->precede_later_work();  // It reads the arena.
  const auto entries = static_cast<int>(work_.size());
  const auto outputs = static_cast<double>(running_->output_rows().size());
  double done = 0;
  for (int first = next_entry_; first < entries && done < work;) {
    const int entry = next_entry_++;
    const Work& own = work_[static_cast<size_t>(entry)];
    done += own.per_token * running_->patches() + own.per_output * outputs + own.per_pair * running_->pairs(entry);
    if (next_entry_ == entries || done >= work || tower_.is_windowed(next_entry_) != tower_.is_windowed(entry)) {
      executable_->forward(running_->batch(std::exchange(first, next_entry_), entry));
    }
  }
  if (next_entry_ == entries) download();
  return done;
}

void TowerRunner::download() {
  collect(true);
  arriving_ = std::move(running_);
  arriving_room_ = std::move(running_room_);
  for (const PromptFrame& frame : arriving_->frames()) frame.encoded->state = EncodedFrame::State::arriving;
  const size_t bytes =
      arriving_->output_rows().size() * static_cast<size_t>(output_place_.stride) * size_of(output_.type);
  const HostRange range{output_place_.offset, {landing_.reserve(device_, bytes), bytes}};
  copy_ = device_.start_download(executable_->arena(), {&range, 1});
}

void TowerRunner::collect(bool wait) {
  if (!copy_ || (!wait && !copy_->is_done())) return;
  copy_.reset();
  FrameRows rooms = arriving_room_.get();
  std::vector<RowCopy> copies;
  const size_t stride = static_cast<size_t>(output_place_.stride) * size_of(output_.type);
  for (std::vector<std::byte>& room : rooms) {
    for (const size_t end = copies.size() + room.size() / row_bytes(); copies.size() < end;) {
      const auto row = static_cast<size_t>(arriving_->output_rows()[copies.size()]);
      copies.push_back({&room[row * row_bytes()], landing_.get() + copies.size() * stride});
    }
  }
  copy_rows(copies, row_bytes());
  for (auto room = rooms.begin(); const PromptFrame& frame : arriving_->frames()) {
    frame.encoded->rows = std::move(*room++);
    frame.encoded->state = EncodedFrame::State::ready;
    if (frame.index == frame.medium->grid.frames - 1) ++encoded_media_;
  }
  arriving_.reset();
  frames_.trim();
}

}  // namespace quire
