#include "backend/cpu/rank_ops.h"

#include "backend/combiner.h"
#include "backend/cpu/row_by_row.h"

namespace quire::cpu {
namespace {

class CombineKernel final : public Kernel {
 public:
  CombineKernel(const Combine& op, Setup& setup)
      : combiner_(op, setup.program, setup.options.links),
        links_(setup.options.links),
        sums_(op.sums),
        in_(setup.program.value(op.in)),
        out_(setup.program.value(op.out)) {
    setup.scratch_bytes = std::max(setup.scratch_bytes, combiner_.scratch_bytes());
  }

  void run(const Step& step) const override {
    const Matrix out = step.matrix(out_);
    const Combiner::Moves moves =
        combiner_.moves(step.arena + in_.offset, step.arena + out_.offset, step.scratch, out.rows);
    if (links_ != nullptr) links_->exchange(moves.sends, moves.receives);
    const Combiner::Merge& merge = moves.merge;
    const int run = ceil_div(kElementsPerItem, out.width);
    step.pool.for_each(ceil_div(merge.rows, run), [&](int item, int /*thread*/) {
      for (int row = item * run; row < std::min(merge.rows, (item + 1) * run); ++row) {
        merge_row(merge, row, out.row(merge.first_row + row));
      }
    });
    if (links_ != nullptr) links_->exchange(moves.merged_sends, moves.merged_receives);
  }

 private:
  void merge_row(const Combiner::Merge& merge, int row, float* out) const {
    for (int place = 0; place < std::ssize(merge.parts); ++place) {
      const float* part = reinterpret_cast<const float*>(merge.parts[place]) + ptrdiff_t{row} * in_.stride;
      if (sums_ && place > 0) {
        std::transform(out, out + out_.width, part, out, std::plus{});
      } else if (const int column = place * in_.width; column < out_.width) {
        std::copy_n(part, std::min(in_.width, out_.width - column), out + column);
      }
    }
  }

  Combiner combiner_;
  Links* links_;
  bool sums_;
  ValueInfo in_;
  ValueInfo out_;
};

class HandoverKernel final : public Kernel {
 public:
  HandoverKernel(const Handover& op, const Setup& setup)
      : links_(setup.options.links),
        peer_(op.peer),
        in_(value_or_empty(setup.program, op.in)),
        out_(value_or_empty(setup.program, op.out)) {}

  void run(const Step& step) const override {
    const Parcel sent = parcel_of(in_, step);
    const Parcel received = parcel_of(out_, step);
    if (links_ == nullptr) {
      std::copy_n(sent.data, received.bytes, received.data);
    } else {
      links_->exchange({&sent, sent.bytes > 0 ? 1U : 0U}, {&received, received.bytes > 0 ? 1U : 0U});
    }
  }

 private:
  Parcel parcel_of(const ValueInfo& value, const Step& step) const {
    return {peer_, step.arena + value.offset, bytes_of_rows(value, step.matrix(value).rows)};
  }

  Links* links_;
  int peer_;
  ValueInfo in_;
  ValueInfo out_;
};

}  // namespace

std::unique_ptr<Kernel> make_combine(const Op& op, Setup& setup) {
  return std::make_unique<CombineKernel>(std::get<Combine>(op), setup);
}

std::unique_ptr<Kernel> make_handover(const Op& op, Setup& setup) {
  return std::make_unique<HandoverKernel>(std::get<Handover>(op), setup);
}

}  // namespace quire::cpu
