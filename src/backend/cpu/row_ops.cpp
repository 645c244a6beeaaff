#include <algorithm>

#include "backend/cpu/ops.h"
#include "backend/cpu/row_by_row.h"
#include "backend/portable_math.h"

namespace quire::cpu {
namespace {

void add_rows(const float* left, const float* right, int width, float* out) {
  for (int i = 0; i < width; ++i) out[i] = left[i] + right[i];
}

const float* from_or_null(const std::vector<float>& numbers, int first) {
  return numbers.empty() ? nullptr : numbers.data() + first;
}

}  // namespace

std::unique_ptr<Kernel> make_add(const Op& op, Setup& setup) {
  const auto& add = std::get<Add>(op);
  const ValueInfo left = setup.program.value(add.left);
  const ValueInfo right = setup.program.value(add.right);
  const ValueInfo out = setup.program.value(add.out);
  return row_by_row(out, [=](const Step& step, int row) {
    add_rows(step.matrix(left).row(row), step.matrix(right).row(row), out.width, step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_rotations(const Op& op, Setup& setup) {
  const auto& rotations = std::get<Rotations>(op);
  const ValueInfo out = setup.program.value(rotations.out);
  return row_by_row(
      out, [out, frequencies = rotations.frequencies, scale = rotations.scale](const Step& step, int row) {
        float* to = step.matrix(out).row(row);
        for (size_t i = 0; i < frequencies.size(); ++i) {
          const Rotation rotation = portable_rotation(step.positions[static_cast<size_t>(row)], frequencies[i]);
          to[i] = rotation.cosine * scale;
          to[frequencies.size() + i] = rotation.sine * scale;
        }
      });
}

std::unique_ptr<Kernel> make_gather(const Op& op, Setup& setup) {
  const ValueInfo in = setup.program.value(std::get<Gather>(op).in);
  const ValueInfo out = setup.program.value(std::get<Gather>(op).out);
  return row_by_row(out, [=](const Step& step, int row) {
    const int source = row + step.sequences[static_cast<size_t>(row)]->row_shift;
    std::copy_n(step.matrix(in).row(source), out.width, step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_select_outputs(const Op& op, Setup& setup) {
  const auto& select = std::get<SelectOutputs>(op);
  const ValueInfo in = setup.program.value(select.in);
  const ValueInfo out = setup.program.value(select.out);
  return row_by_row(out, [=](const Step& step, int row) {
    std::copy_n(step.matrix(in).row(step.batch.outputs[static_cast<size_t>(row)]), out.width,
                step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_norm(const Op& op, Setup& setup, const RowKernels& inner) {
  const auto& norm = std::get<Norm>(op);
  const ValueInfo in = setup.program.value(norm.in);
  const ValueInfo addend = value_or_empty(setup.program, norm.addend);
  const ValueInfo sum = value_or_empty(setup.program, norm.sum);
  const ValueInfo out = setup.program.value(norm.out);
  setup.weight_bytes += sizeof(float) * (norm.weight.size() + norm.bias.size());
  return row_by_row(out, [=, &inner](const Step& step, int row) {
    const float* source = step.matrix(in).row(row);
    if (norm.addend != kNoValue) {
      add_rows(source, step.matrix(addend).row(row), out.width, step.matrix(sum).row(row));
      source = step.matrix(sum).row(row);
    }
    const int size = out.width / norm.groups;
    for (int first = 0; first < out.width; first += size) {
      inner.normalise({norm.kind, norm.epsilon, size, from_or_null(norm.weight, first), from_or_null(norm.bias, first)},
                      source + first, step.matrix(out).row(row) + first);
    }
  });
}

std::unique_ptr<Kernel> make_gate(const Op& op, Setup& setup, const RowKernels& inner) {
  const Activation activation = std::get<Gate>(op).activation;
  const ValueInfo gate = setup.program.value(std::get<Gate>(op).gate);
  const ValueInfo up = value_or_empty(setup.program, std::get<Gate>(op).up);
  const ValueInfo out = setup.program.value(std::get<Gate>(op).out);
  return row_by_row(out, [=, &inner](const Step& step, int row) {
    const float* gates = step.matrix(gate).row(row);
    const float* ups = up.width > 0 ? step.matrix(up).row(row) : nullptr;
    float* to = step.matrix(out).row(row);
    if (gate.width == out.width) return inner.gate(activation, gates, ups, out.width, to);
    const ptrdiff_t run = out.width / gate.width;
    for (int column = 0; column < gate.width; ++column) {
      float factor = 0;
      inner.gate(activation, gates + column, nullptr, 1, &factor);
      inner.scale(ups + column * run, factor, 0, static_cast<int>(run), to + column * run);
    }
  });
}

std::unique_ptr<Kernel> make_scale(const Op& op, Setup& setup, const RowKernels& inner) {
  const auto& scale = std::get<Scale>(op);
  const ValueInfo in = setup.program.value(scale.in);
  const ValueInfo out = setup.program.value(scale.out);
  return row_by_row(out, [=, &inner](const Step& step, int row) {
    inner.scale(step.matrix(in).row(row), scale.factor, scale.cap, out.width, step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_shuffle(const Op& op, Setup& setup) {
  const auto& shuffle = std::get<Shuffle>(op);
  const ValueInfo left = setup.program.value(shuffle.left);
  const ValueInfo right = value_or_empty(setup.program, shuffle.right);
  const ValueInfo out = setup.program.value(shuffle.out);
  return row_by_row(out, [=](const Step& step, int row) {
    const float* lefts = step.matrix(left).row(row);
    const float* rights = step.matrix(right).row(row);
    std::ranges::transform(shuffle.columns, step.matrix(out).row(row), [&](int32_t column) {
      return column < left.width ? lefts[column] : rights[column - left.width];
    });
  });
}

}  // namespace quire::cpu
