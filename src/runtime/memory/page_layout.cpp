#include "runtime/memory/page_layout.h"

#include <algorithm>

#include "base/checked.h"
#include "runtime/kernels/table.h"

namespace quire {

PageLayout lay_out_pages(const Program& program, const KernelTarget& target) {
  PageLayout layout;
  layout.page_bytes = program.least_page_bytes;
  std::vector<size_t> group_bytes(program.cache_groups.size());
  for (const CacheInfo& cache : program.caches) {
    size_t& used = group_bytes.at(static_cast<size_t>(cache.group));
    layout.cache_offsets.push_back(used);
    used += target.page_bytes(cache);
    layout.page_bytes = std::max(layout.page_bytes, used);
  }

  std::vector<size_t> piece_bytes;
  for (int state = 0; state < std::ssize(program.states); ++state) {
    piece_bytes.push_back(round_up(target.piece_bytes(program, state), size_t{64}));
    layout.page_bytes = std::max(layout.page_bytes, piece_bytes.back());
  }
  size_t used = layout.page_bytes;
  for (const StateInfo& state : program.states) {
    const size_t bytes = piece_bytes[layout.state_pieces.size()];
    std::vector<StatePiece>& pieces = layout.state_pieces.emplace_back();
    while (std::ssize(pieces) < state.pieces) {
      if (used + bytes > layout.page_bytes) {
        ++layout.state_pages;
        used = 0;
      }
      pieces.push_back({layout.state_pages - 1, static_cast<uint32_t>(used)});
      used += bytes;
    }
  }
  layout.state_pages = std::max(layout.state_pages, program.least_state_pages);
  return layout;
}

}  // namespace quire
