#include "backend/cpu/adapt.h"

#include <algorithm>
#include <array>

#include "base/checked.h"
#include "program/adapter_image.h"

namespace quire::cpu {
namespace {

// An item of work is small enough for its weights to stay in the cache from one row to the next.
constexpr int kItemRows = 16;
constexpr int kItemOutputs = 8 * kAdapterRowNumbers;

class AdaptKernel final : public Kernel {
 public:
  AdaptKernel(const Adapt& op, Setup& setup, const AdapterKernels& inner)
      : inner_(inner),
        slots_(setup.program.adapters),
        type_(setup.program.adapters.type),
        max_rank_(round_up(setup.program.adapters.max_rank, kRanksAtOnce)),
        activation_(op.activation),
        gated_(op.gated),
        in_(setup.program.value(op.in)),
        out_(setup.program.value(op.out)) {
    for (int first_output = 0; const Adapt::Target& target : op.targets) {
      const ValueInfo& base = setup.program.value(target.base);
      for (int column = 0; column < base.width && first_output < out_.width; column += kItemOutputs) {
        pieces_.push_back(
            {targets_.size(), column, std::min(kItemOutputs, base.width - column), first_output + column});
      }
      targets_.push_back({target.index, base});
      first_output += base.width;
    }
    setup.scratch_bytes = std::max(setup.scratch_bytes, sizeof(float) * low_index(setup.program.max_tokens, 0));
  }

  void run(const Step& step) const override {
    const int rows = step.matrix(in_).rows;
    const auto in_runs_of_rows = [&](int parts, const auto& body) {
      step.pool.for_each(ceil_div(rows, kItemRows) * parts, [&](int item, int /*thread*/) {
        const int first = item / parts * kItemRows;
        for (int row = first; row < std::min(rows, first + kItemRows); ++row) body(row, item % parts);
      });
    };
    if (std::ranges::any_of(step.batch.sequences, [](const BatchSequence& run) { return run.adapter >= 0; })) {
      const int runs = max_rank_ / kRanksAtOnce;
      in_runs_of_rows(static_cast<int>(targets_.size()) * runs, [&](int row, int part) {
        shrink(step, row, static_cast<size_t>(part / runs), part % runs * kRanksAtOnce);
      });
    }
    in_runs_of_rows(static_cast<int>(pieces_.size()),
                    [&](int row, int part) { finish(step, row, pieces_[static_cast<size_t>(part)]); });
  }

 private:
  struct Target {
    int site;
    ValueInfo base;
  };

  // A run of one target's columns. The second target of a gated op has none of its own.
  struct Piece {
    size_t target;
    int column;
    int width;
    int first_output;
  };

  size_t low_index(int row, size_t target) const {
    return (static_cast<size_t>(row) * targets_.size() + target) * static_cast<size_t>(max_rank_);
  }
  float* low(const Step& step, int row, size_t target) const {
    return reinterpret_cast<float*>(step.scratch) + low_index(row, target);
  }

  std::pair<const std::byte*, AdapterEntry> entry_of(const Step& step, int row, size_t target) const {
    const int token = in_.rows == Rows::tokens ? row : step.batch.outputs[static_cast<size_t>(row)];
    const std::byte* slot = slots_.find(*step.sequences[static_cast<size_t>(token)], step.arena);
    return {slot,
            slot == nullptr ? AdapterEntry{} : reinterpret_cast<const AdapterEntry*>(slot)[targets_[target].site]};
  }

  size_t bytes_of(int numbers) const { return static_cast<size_t>(numbers) * size_of(type_); }

  void shrink(const Step& step, int row, size_t target, int first_rank) const {
    const auto [slot, entry] = entry_of(step, row, target);
    if (first_rank >= entry.rank) return;
    const size_t row_bytes = bytes_of(adapter_stride(in_.width));
    const AdapterRows a{slot + entry.a + static_cast<size_t>(first_rank) * row_bytes, type_, row_bytes,
                        std::min(kRanksAtOnce, entry.rank - first_rank), in_.width};
    inner_.shrink(a, step.matrix(in_).row(row), entry.scale, low(step, row, target) + first_rank);
  }

  // Returns where the piece's y is: in `room`, or still in the base.
  const float* expand(const Step& step, int row, size_t target, const Piece& piece, float* room) const {
    const auto [slot, entry] = entry_of(step, row, target);
    const Matrix base = step.matrix(targets_[target].base);
    if (entry.rank == 0) return base.row(row) + piece.column;
    const AdapterRows b{slot + entry.b + bytes_of(piece.column), type_, bytes_of(adapter_stride(base.width)),
                        entry.rank, piece.width};
    inner_.expand(b, low(step, row, target), base.row(row) + piece.column, room);
    return room;
  }

  void finish(const Step& step, int row, const Piece& piece) const {
    std::array<float, kItemOutputs> first;
    std::array<float, kItemOutputs> second;
    inner_.rows.gate(activation_, expand(step, row, piece.target, piece, first.data()),
                     gated_ ? expand(step, row, 1, piece, second.data()) : nullptr, piece.width,
                     step.matrix(out_).row(row) + piece.first_output);
  }

  const AdapterKernels& inner_;
  SlotPlaces slots_;
  DType type_;
  int max_rank_;
  Activation activation_;
  bool gated_;
  ValueInfo in_;
  ValueInfo out_;
  std::vector<Target> targets_;
  std::vector<Piece> pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_adapt(const Op& op, Setup& setup, const AdapterKernels& inner) {
  return std::make_unique<AdaptKernel>(std::get<Adapt>(op), setup, inner);
}

void SlotPlaces::load(const Batch& batch, std::byte* arena) const {
  if (slots_ == 0) return;
  for (const auto& [slot, image] : batch.adapter_loads) {
    if (slot < 0 || slot >= slots_ || image->size() > slot_bytes_) {
      fail(ErrorKind::internal, "an adapter of {} bytes does not fit slot {}", image->size(), slot);
    }
    std::ranges::copy(*image, arena + offset_of(slot));
  }
}

}  // namespace quire::cpu
