#include "backend/combiner.h"

#include <algorithm>

#include "base/checked.h"

namespace quire {
namespace {

// Up to this many rows, one exchange of everything is quicker than two small ones.
constexpr int kMostRowsSummedByAll = 32;

size_t row_bytes(const ValueInfo& value) { return static_cast<size_t>(value.stride) * size_of(value.type); }

}  // namespace

size_t bytes_of_rows(const ValueInfo& value, int rows) {
  if (rows == 0) return 0;
  return static_cast<size_t>(rows - 1) * row_bytes(value) + static_cast<size_t>(value.width) * size_of(value.type);
}

Combiner::Combiner(const Combine& op, const Program& program, const Links* links)
    : op_(op),
      rank_(links == nullptr ? 0 : links->rank()),
      in_(program.value(op.in)),
      out_(program.value(op.out)),
      max_rows_(out_.rows == Rows::tokens ? program.max_tokens : program.max_outputs) {}

// Each rank then sums some of the rows and hands them round, which moves about two values rather than one for each
// rank. A number's terms are added in the same order either way.
bool Combiner::deals_rows(int rows) const {
  return op_.sums && op_.ranks.size() > 2 && rows > kMostRowsSummedByAll && std::ranges::count(op_.ranks, rank_) == 1;
}

size_t Combiner::scratch_bytes() const {
  if (op_.first_only && rank_ != op_.ranks.front()) return 0;
  const auto count = static_cast<int>(op_.ranks.size());
  const int rows = deals_rows(max_rows_) ? std::max(kMostRowsSummedByAll, ceil_div(max_rows_, count)) : max_rows_;
  return static_cast<size_t>(count - 1) * static_cast<size_t>(rows) * row_bytes(in_);
}

Combiner::Moves Combiner::moves(std::byte* in, std::byte* out, std::byte* scratch, int rows) const {
  const bool deals = deals_rows(rows);
  const auto count = static_cast<int>(op_.ranks.size());
  // The rows that the rank in this place merges.
  const auto share_of = [&](int place) -> Merge {
    if (!deals) return {.rows = op_.first_only && place > 0 ? 0 : rows};
    const int first = place * rows / count;
    return {.first_row = first, .rows = (place + 1) * rows / count - first};
  };
  const auto parcel = [](int rank, std::byte* data, const ValueInfo& value, const Merge& share) {
    return Parcel{rank, data + static_cast<size_t>(share.first_row) * row_bytes(value),
                  bytes_of_rows(value, share.rows)};
  };

  Moves moves{.merge = share_of(static_cast<int>(std::ranges::find(op_.ranks, rank_) - op_.ranks.begin()))};
  Merge& own = moves.merge;
  for (int place = 0; place < count; ++place) {
    const int rank = op_.ranks[static_cast<size_t>(place)];
    if (rank == rank_) {
      own.parts.push_back(parcel(rank, in, in_, own).data);
      continue;
    }
    if (const Merge theirs = share_of(place); theirs.rows > 0) {
      moves.sends.push_back(parcel(rank, in, in_, theirs));
      if (deals) moves.merged_receives.push_back(parcel(rank, out, out_, theirs));
    }
    if (own.rows == 0) continue;
    own.parts.push_back(scratch);
    moves.receives.push_back({rank, scratch, bytes_of_rows(in_, own.rows)});
    scratch += static_cast<size_t>(own.rows) * row_bytes(in_);
    if (deals) moves.merged_sends.push_back(parcel(rank, out, out_, own));
  }
  return moves;
}

}  // namespace quire
