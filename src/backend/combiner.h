#pragma once

#include <vector>

#include "backend/links.h"
#include "program/program.h"

namespace quire {

// What a Combine op moves and merges for one batch, on any device.
class Combiner {
 public:
  // Rows of each rank's part, with the stride of the op's `in`, become those rows of its `out`.
  struct Merge {
    std::vector<const std::byte*> parts;
    int first_row = 0;
    int rows = 0;
  };

  // These happen in order.
  struct Moves {
    std::vector<Parcel> sends;
    std::vector<Parcel> receives;
    Merge merge;
    std::vector<Parcel> merged_sends;
    std::vector<Parcel> merged_receives;
  };

  Combiner(const Combine& op, const Program& program, const Links* links);

  size_t scratch_bytes() const;
  Moves moves(std::byte* in, std::byte* out, std::byte* scratch, int rows) const;

 private:
  bool deals_rows(int rows) const;

  Combine op_;
  int rank_;
  ValueInfo in_;
  ValueInfo out_;
  int max_rows_;
};

// From the start of a value's first row to the end of its last.
size_t bytes_of_rows(const ValueInfo& value, int rows);

}  // namespace quire
