#pragma once

#include <algorithm>
#include <utility>

#include "backend/cpu/kernel.h"
#include "base/checked.h"

namespace quire::cpu {

// Enough work to be worth handing to another thread.
inline constexpr int kElementsPerItem = 16384;

// A kernel that calls body(step, row) for each row of `out`.
template <typename Body>
class RowByRow final : public Kernel {
 public:
  RowByRow(const ValueInfo& out, Body body) : out_(out), body_(std::move(body)) {}

  void run(const Step& step) const override {
    const int rows = step.matrix(out_).rows;
    const int run = ceil_div(kElementsPerItem, out_.width);
    step.pool.for_each(ceil_div(rows, run), [&](int item, int /*thread*/) {
      for (int row = item * run; row < std::min(rows, (item + 1) * run); ++row) body_(step, row);
    });
  }

 private:
  ValueInfo out_;
  Body body_;
};

template <typename Body>
std::unique_ptr<Kernel> row_by_row(const ValueInfo& out, Body body) {
  return std::make_unique<RowByRow<Body>>(out, std::move(body));
}

// The empty value has no columns.
inline ValueInfo value_or_empty(const Program& program, ValueId id) {
  return id == kNoValue ? ValueInfo{} : program.value(id);
}

}  // namespace quire::cpu
