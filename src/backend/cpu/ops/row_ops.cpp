#include "backend/cpu/ops/rows.h"
#include "runtime/portable_math.h"

namespace quire::cpu {
namespace {

void add_rows(const float* left, const float* right, int width, float* out) {
  for (int i = 0; i < width; ++i) out[i] = left[i] + right[i];
}

auto build_add(const Add& op, KernelBuilder& builder) {
  const Matrix left = builder.matrix(op.left);
  const Matrix right = builder.matrix(op.right);
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    add_rows(left.row(row), right.row(row), out.width, out.row(row));
  });
}

auto build_feed(const Feed& op, KernelBuilder& builder) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& pass, int row) {
    const FedView& feed = pass.feeds[op.source];
    if (feed.row(row) >= 0) {
      const std::byte* fed = feed.rows.row_bytes(static_cast<size_t>(feed.row(row)));
      widen(feed.rows.type, fed + static_cast<size_t>(op.first_column) * size_of(feed.rows.type),
            static_cast<size_t>(out.width), out.row(row));
      if (op.adds) add_rows(in.row(row), out.row(row), out.width, out.row(row));
    } else if (in.width > 0) {
      std::copy_n(in.row(row), out.width, out.row(row));
    } else {
      std::fill_n(out.row(row), out.width, 0.0F);
    }
  });
}

auto build_scale(const Scale& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    inner.rows.scale(in.row(row), op.factor, op.cap, out.width, out.row(row));
  });
}

auto build_affine(const Affine& op, KernelBuilder& builder) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  const float* scales = builder.constant(op.scales);
  const float* shifts = builder.constant(op.shifts);
  return row_by_row(out, [=, low = op.low, high = op.high](const ForwardPass& /*pass*/, int row) {
    for (int i = 0; i < out.width; ++i) {
      const float number = in.row(row)[i] * (scales == nullptr ? 1 : scales[i]) + (shifts == nullptr ? 0 : shifts[i]);
      out.row(row)[i] = std::min(std::max(number, low), high);
    }
  });
}

auto build_gate(const Gate& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix gate = builder.matrix(op.gate);
  const Matrix up = builder.matrix(op.up);
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    const float* ups = up.width > 0 ? up.row(row) : nullptr;
    if (op.limit.is_set()) return inner.rows.limited_gate(op.limit, gate.row(row), ups, out.width, out.row(row));
    if (gate.width == out.width) return inner.rows.gate(op.activation, gate.row(row), ups, out.width, out.row(row));
    const ptrdiff_t run = out.width / gate.width;
    for (int column = 0; column < gate.width; ++column) {
      float factor = 0;
      inner.rows.gate(op.activation, gate.row(row) + column, nullptr, 1, &factor);
      inner.rows.scale(ups + column * run, factor, 0, static_cast<int>(run), out.row(row) + column * run);
    }
  });
}

auto build_norm(const Norm& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix in = builder.matrix(op.in);
  const Matrix addend = builder.matrix(op.addend);
  const Matrix sum = builder.matrix(op.sum);
  const Matrix out = builder.matrix(op.out);
  const NormRow norm{op.kind, op.epsilon, out.width / op.groups, builder.constant(op.weight),
                     builder.constant(op.bias)};
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    const float* source = in.row(row);
    if (addend.width > 0) {
      add_rows(source, addend.row(row), out.width, sum.row(row));
      source = sum.row(row);
    }
    for (int first = 0; first < out.width; first += norm.width) {
      const auto own = [first](const float* numbers) { return numbers == nullptr ? nullptr : numbers + first; };
      inner.rows.normalise({norm.kind, norm.epsilon, norm.width, own(norm.weight), own(norm.bias)}, source + first,
                           out.row(row) + first);
    }
  });
}

auto build_rotations(const Rotations& op, KernelBuilder& builder) {
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& pass, int row) {
    const size_t count = op.frequencies.size();
    for (size_t i = 0; i < count; ++i) {
      const int axis = op.axes.empty() ? 0 : op.axes[i];
      const Rotation rotation = portable_rotation(pass.input_positions[axis * pass.tokens + row], op.frequencies[i]);
      out.row(row)[i] = rotation.cosine * op.scale;
      out.row(row)[count + i] = rotation.sine * op.scale;
    }
  });
}

auto build_shuffle(const Shuffle& op, KernelBuilder& builder) {
  const Matrix left = builder.matrix(op.left);
  const Matrix right = builder.matrix(op.right);
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    std::ranges::transform(op.columns, out.row(row), [&](int32_t column) {
      return column < left.width ? left.row(row)[column] : right.row(row)[column - left.width];
    });
  });
}

auto build_gather(const Gather& op, KernelBuilder& builder) {
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [in = builder.matrix(op.in), out](const ForwardPass& pass, int row) {
    std::copy_n(in.row(row + pass.sequence_of(row).row_shift), out.width, out.row(row));
  });
}

auto build_select(const SelectOutputs& op, KernelBuilder& builder) {
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [in = builder.matrix(op.in), out](const ForwardPass& pass, int row) {
    std::copy_n(in.row(pass.output_rows[row]), out.width, out.row(row));
  });
}

auto build_merge(const MergeRows& op, KernelBuilder& builder) {
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [in = builder.matrix(op.in), out](const ForwardPass& pass, int row) {
    int from = pass.output_rows[row];
    for (int column = out.width - in.width; column >= 0; column -= in.width) {
      std::copy_n(in.row(std::max(from--, 0)), in.width, out.row(row) + column);
    }
  });
}

}  // namespace

void add_row_kernels(KernelTable& table) {
  add_portable<Feed>(table, "a copy", build_feed);
  add_portable<Add>(table, "fp32", build_add);
  add_tiered<Scale>(table, "fp32", build_scale);
  add_portable<Affine>(table, "fp32", build_affine);
  add_tiered<Gate>(table, "fp32", build_gate);
  add_tiered<Norm>(table, "fp32, summed in 16 lanes", build_norm);
  add_portable<Rotations>(table, "angles reduced in fp64", build_rotations);
  add_portable<Shuffle>(table, "a copy", build_shuffle);
  add_portable<Gather>(table, "a copy", build_gather);
  add_portable<SelectOutputs>(table, "a copy", build_select);
  add_portable<MergeRows>(table, "a copy", build_merge);
}

}  // namespace quire::cpu
