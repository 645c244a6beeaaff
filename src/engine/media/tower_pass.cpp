#include "engine/media/tower_pass.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace quire {

// Each frame or window starts a page. Where a window's side fills whole pages, only a frame's last leaves room.
int TowerPass::most_pages(const Tower& tower, int page_tokens) {
  const bool is_aligned = int64_t{tower.window} * tower.block_patches() % page_tokens == 0;
  return tower.program.max_tokens / page_tokens +
         (is_aligned ? static_cast<int>(kMostFrames) : tower.program.max_outputs);
}

TowerPass::TowerPass(const Tower& tower, std::vector<PromptFrame> frames, int page_tokens)
    : tower_(tower), frames_(std::move(frames)), page_tokens_(page_tokens) {
  for (const PromptFrame& frame : frames_) wholes_.push_back(static_cast<int>(frame.grid().patches()));
  const auto patches = std::reduce(wholes_.begin(), wholes_.end(), size_t{0});
  batch_.tokens.resize(patches);
  batch_.positions.resize(patches * static_cast<size_t>(tower.axes));
  extras_.resize(patches * static_cast<size_t>(tower.extra_width));
  batch_.feeds = {FedRows{.width = tower.row_width}, FedRows{.width = tower.extra_width}};

  for (const PromptFrame& frame : frames_) {
    const int height = frame.grid().height / tower.merge_height;
    const int width = frame.grid().width / tower.merge_width;
    const int side = tower.window > 0 ? tower.window : std::max(height, width);
    for (int top = 0; top < height; top += side) {
      for (int left = 0; left < width; left += side) {
        const int rows = std::min(side, height - top);
        const int columns = std::min(side, width - left);
        for (int block = 0; block < rows * columns; ++block)
          add_block(frame, top + block / columns, left + block % columns);
        windows_.push_back(rows * columns * tower.block_patches());
      }
    }
  }
}

void TowerPass::add_block(const PromptFrame& frame, int block_row, int block_column) {
  const PatchGrid& grid = frame.medium->grid;
  std::vector<const void*>& rows = batch_.feeds[0].rows;
  std::vector<int32_t> positions(static_cast<size_t>(tower_.axes));
  for (int patch = 0; patch < tower_.block_patches(); ++patch) {
    positions[0] = block_row * tower_.merge_height + patch / tower_.merge_width;
    positions[1] = block_column * tower_.merge_width + patch % tower_.merge_width;
    positions[2] = positions[0] * grid.width + positions[1];
    const size_t row = rows.size();
    rows.push_back(&frame.medium->rows[(frame.index * grid.frame_patches() + positions[2]) * tower_.row_width]);

    const auto extra_width = static_cast<size_t>(tower_.extra_width);
    const std::span<float> extras = std::span(extras_).subspan(row * extra_width, extra_width);
    if (!extras.empty()) batch_.feeds[1].rows.push_back(extras.data());
    if (tower_.place_patch) tower_.place_patch(grid, {positions, extras});
    for (size_t axis = 0; axis < positions.size(); ++axis) {
      batch_.positions[axis * batch_.tokens.size() + row] = positions[axis];
    }
  }
  batch_.outputs.push_back(static_cast<int32_t>(rows.size()) - 1);
  output_rows_.push_back(block_row * (grid.width / tower_.merge_width) + block_column);
}

double TowerPass::pairs(int entry) const {
  double sum = 0;
  for (const int length : lengths_in(entry)) sum += static_cast<double>(length) * length;
  return sum;
}

const Batch& TowerPass::batch(int first, int last) {
  batch_.entry = first;
  batch_.further_entries = last - first;
  if (first > 0) batch_.feeds = {};
  batch_.sequences.clear();
  int32_t patches = 0;
  int32_t pages = 0;
  for (const int length : lengths_in(last)) {
    const int32_t table_size = ceil_div(length, page_tokens_);
    batch_.sequences.push_back(
        {.first_token = patches, .token_count = length, .first_page = pages, .table_size = table_size});
    patches += length;
    pages += table_size;
  }
  batch_.pages.resize(static_cast<size_t>(pages));
  std::iota(batch_.pages.begin(), batch_.pages.end(), 0);
  return batch_;
}

}  // namespace quire
