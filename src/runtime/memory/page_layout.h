#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "program/program.h"

namespace quire {

// Where a piece of recurrent state lies: `offset` bytes into the `page`th of its sequence's state pages.
struct StatePiece {
  int32_t page = 0;
  uint32_t offset = 0;
};

// All pages have one size, so that any of them can hold a page of any cache group, or part of a state.
struct PageLayout {
  size_t page_bytes = 0;
  std::vector<size_t> cache_offsets;  // Of each cache in a page of its group.
  int state_pages = 0;
  std::vector<std::vector<StatePiece>> state_pieces;  // [state][piece]
};

class KernelTarget;

// Every offset is a multiple of 64.
PageLayout lay_out_pages(const Program& program, const KernelTarget& target);

}  // namespace quire
