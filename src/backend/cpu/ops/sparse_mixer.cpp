#include "backend/cpu/ops/rows.h"
#include "runtime/sparse_mixer_math.h"

namespace quire::cpu {

void add_sparse_mixer_kernels(KernelTable& table) {
  add_portable<SparseMixer>(table, "fp32", [](const SparseMixer& op, KernelBuilder& builder) {
    const Matrix logits = builder.matrix(op.logits);
    const Matrix out = builder.matrix(op.out);
    return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
      mix_sparsely(logits.row(row), logits.width, op.margin, out.width / 2, out.row(row));
    });
  });
}

}  // namespace quire::cpu
