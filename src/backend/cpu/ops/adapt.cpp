#include <algorithm>
#include <array>

#include "backend/cpu/ops/rows.h"
#include "base/checked.h"
#include "program/adapter_image.h"

namespace quire::cpu {
namespace {

// An item of work is small enough for its weights to stay in the cache from one row to the next.
constexpr int kItemRows = 16;
constexpr int kItemOutputs = 8 * kAdapterRowNumbers;

class AdaptKernel {
 public:
  AdaptKernel(const Adapt& op, KernelBuilder& builder, const TierKernels& inner)
      : inner_(inner.adapter),
        slots_(builder.adapter_slots()),
        slot_bytes_(builder.program.adapters.slot_bytes),
        type_(builder.program.adapters.type),
        max_rank_(round_up(builder.program.adapters.max_rank, kRanksAtOnce)),
        activation_(op.activation),
        gated_(op.gated),
        in_(builder.matrix(op.in)),
        out_(builder.matrix(op.out)) {
    for (int first_output = 0; const Adapt::Target& target : op.targets) {
      const Matrix base = builder.matrix(target.base);
      for (int column = 0; column < base.width && first_output < out_.width; column += kItemOutputs) {
        pieces_.push_back(
            {targets_.size(), column, std::min(kItemOutputs, base.width - column), first_output + column});
      }
      targets_.push_back({target.index, base});
      first_output += base.width;
    }
    const AdapterSite& site = builder.program.adapters.sites[static_cast<size_t>(op.targets.front().index)];
    is_table_ = site.is_table;
    first_token_ = site.first_column;
    inputs_ = site.inputs();
    low_ = reinterpret_cast<float*>(builder.scratch(sizeof(float) * low_index(builder.program.max_tokens, 0)));
  }

  void operator()(const ForwardPass& pass) const {
    const int rows = pass.rows(out_);
    const auto in_runs_of_rows = [&](int parts, const auto& body) {
      pass.pool.for_each(ceil_div(rows, kItemRows) * parts, [&](int item, int /*thread*/) {
        const int first = item / parts * kItemRows;
        for (int row = first; row < std::min(rows, first + kItemRows); ++row) body(row, item % parts);
      });
    };
    if (std::ranges::any_of(pass.sequence_list(), [](const BatchSequence& run) { return run.adapter >= 0; })) {
      const int runs = max_rank_ / kRanksAtOnce;
      in_runs_of_rows(static_cast<int>(targets_.size()) * runs, [&](int row, int part) {
        shrink(pass, row, static_cast<size_t>(part / runs), part % runs * kRanksAtOnce);
      });
    }
    in_runs_of_rows(static_cast<int>(pieces_.size()),
                    [&](int row, int part) { finish(pass, row, pieces_[static_cast<size_t>(part)]); });
  }

 private:
  struct Target {
    int site;
    Matrix base;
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
  float* low(int row, size_t target) const { return low_ + low_index(row, target); }

  std::pair<const std::byte*, AdapterEntry> entry_of(const ForwardPass& pass, int row, size_t target) const {
    const int adapter = pass.sequence_of(out_.per_output ? pass.output_rows[row] : row).adapter;
    if (adapter < 0) return {};
    const std::byte* slot = slots_ + static_cast<size_t>(adapter) * slot_bytes_;
    return {slot, reinterpret_cast<const AdapterEntry*>(slot)[targets_[target].site]};
  }

  size_t bytes_of(int numbers) const { return static_cast<size_t>(numbers) * size_of(type_); }

  void shrink(const ForwardPass& pass, int row, size_t target, int first_rank) const {
    const auto [slot, entry] = entry_of(pass, row, target);
    if (first_rank >= entry.rank) return;
    const size_t row_bytes = bytes_of(adapter_stride(inputs_));
    const AdapterRows a{slot + entry.a + static_cast<size_t>(first_rank) * row_bytes, type_, row_bytes,
                        std::min(kRanksAtOnce, entry.rank - first_rank), inputs_};
    float* out = low(row, target) + first_rank;
    if (is_table_) return look_up(a, pass.batch.id(row) - first_token_, entry.scale, out);
    inner_.shrink(a, in_.row(row), entry.scale, out);
  }

  // A token of another rank's gives zeros.
  void look_up(const AdapterRows& a, int column, float scale, float* out) const {
    for (int r = 0; r < a.count; ++r) {
      float weight = 0;
      if (column >= 0 && column < a.width) {
        widen(type_, a.first + static_cast<size_t>(r) * a.row_bytes + bytes_of(column), 1, &weight);
      }
      out[r] = scale * weight;
    }
  }

  // Returns where the piece's y is: in `room`, or still in the base.
  const float* expand(const ForwardPass& pass, int row, size_t target, const Piece& piece, float* room) const {
    const auto [slot, entry] = entry_of(pass, row, target);
    const Matrix& base = targets_[target].base;
    if (entry.rank == 0) return base.row(row) + piece.column;
    const AdapterRows b{slot + entry.b + bytes_of(piece.column), type_, bytes_of(adapter_stride(base.width)),
                        entry.rank, piece.width};
    inner_.expand(b, low(row, target), base.row(row) + piece.column, room);
    if (entry.has_gains == 0) return room;
    const float* gains = reinterpret_cast<const float*>(slot + entry.gains(base.width, size_of(type_))) + piece.column;
    const float* shifts = gains + adapter_stride(base.width);
    for (int i = 0; i < piece.width; ++i) room[i] = room[i] * gains[i] + shifts[i];
    return room;
  }

  void finish(const ForwardPass& pass, int row, const Piece& piece) const {
    std::array<float, kItemOutputs> first;
    std::array<float, kItemOutputs> second;
    inner_.rows.gate(activation_, expand(pass, row, piece.target, piece, first.data()),
                     gated_ ? expand(pass, row, 1, piece, second.data()) : nullptr, piece.width,
                     out_.row(row) + piece.first_output);
  }

  const AdapterKernels& inner_;
  const std::byte* slots_;
  size_t slot_bytes_;
  DType type_;
  int max_rank_;
  Activation activation_;
  bool gated_;
  Matrix in_;
  Matrix out_;
  bool is_table_ = false;
  int first_token_ = 0;
  int inputs_ = 0;
  std::vector<Target> targets_;
  std::vector<Piece> pieces_;
  float* low_ = nullptr;
};

}  // namespace

void add_adapt_kernels(KernelTable& table) {
  add_tiered<Adapt>(table, "fp32, summed in 16 lanes", kConstruct<AdaptKernel>);
}

}  // namespace quire::cpu
