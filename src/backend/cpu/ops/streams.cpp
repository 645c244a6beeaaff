#include <array>

#include "backend/cpu/ops/rows.h"
#include "runtime/stream_math.h"

namespace quire::cpu {
namespace {

float inverse_rms(const RowKernels& rows, const float* in, int width, float epsilon) {
  return 1.0F / std::sqrt(rows.dot(in, in, width) / static_cast<float>(width) + epsilon);
}

auto build_weigh_streams(const WeighStreams& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  const float* projection = builder.constant(op.projection);
  const float* scales = builder.constant(op.scales);
  const float* biases = builder.constant(op.biases);
  return [=, n = ptrdiff_t{op.streams}, norm_epsilon = op.norm_epsilon, epsilon = op.epsilon,
          iterations = op.iterations](const ForwardPass& pass) {
    for_each_row(pass.pool, pass.rows(out), in.width, [&](int row) {
      const float inverse = inverse_rms(inner.rows, in.row(row), in.width, norm_epsilon);
      std::array<float, kMaxStreamWeights> logits{};
      for (ptrdiff_t i = 0; i < out.width; ++i) {
        const float product = inner.rows.dot(projection + i * in.width, in.row(row), in.width);
        logits[i] = std::fma(product * inverse, scales[i], biases[i]);
      }
      float* weights = out.row(row);
      for (ptrdiff_t i = 0; i < n; ++i) weights[i] = portable_sigmoid(logits[i]) + epsilon;
      if (out.width == n) return;
      for (ptrdiff_t i = n; i < 2 * n; ++i) weights[i] = 2 * portable_sigmoid(logits[i]);
      balance_streams(&logits[2 * n], static_cast<int>(n), epsilon, iterations, weights + 2 * n);
    });
  };
}

auto build_read_streams(const ReadStreams& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix in = builder.matrix(op.in);
  const Matrix weights = builder.matrix(op.weights);
  const Matrix out = builder.matrix(op.out);
  const NormRow norm{.epsilon = op.epsilon, .width = out.width, .weight = builder.constant(op.norm)};
  const ptrdiff_t streams = in.width / out.width;
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    std::fill_n(out.row(row), out.width, 0.0F);
    for (ptrdiff_t i = 0; i < streams; ++i) {
      const float weight = weights.width > 0 ? weights.row(row)[i] : 1.0F / static_cast<float>(streams);
      inner.rows.add_scaled(in.row(row) + i * out.width, weight, out.width, out.row(row));
    }
    inner.rows.normalise(norm, out.row(row), out.row(row));
  });
}

auto build_gate_streams(const GateStreams& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix in = builder.matrix(op.in);
  const Matrix gates = builder.matrix(op.gates);
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    std::vector<float> terms(static_cast<size_t>(in.width));
    inner.rows.gate(Activation::sigmoid, gates.row(row), in.row(row), in.width, terms.data());
    std::copy_n(terms.begin(), out.width, out.row(row));
    for (int first = out.width; first < in.width; first += out.width) {
      inner.rows.add_scaled(terms.data() + first, 1, out.width, out.row(row));
    }
  });
}

auto build_write_streams(const WriteStreams& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix in = builder.matrix(op.in);
  const Matrix added = builder.matrix(op.added);
  const Matrix weights = builder.matrix(op.weights);
  const Matrix gates = builder.matrix(op.gates);
  const Matrix out = builder.matrix(op.out);
  const int size = added.width;
  const ptrdiff_t n = in.width / size;
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    for (ptrdiff_t j = 0; j < n; ++j) {
      float* stream = out.row(row) + j * size;
      if (gates.width > 0) {
        std::copy_n(in.row(row) + j * size, size, stream);
        inner.rows.add_scaled(added.row(row), 2 * portable_sigmoid(gates.row(row)[j]), size, stream);
        continue;
      }
      inner.rows.scale(added.row(row), weights.row(row)[n + j], 0, size, stream);
      for (ptrdiff_t i = 0; i < n; ++i) {
        inner.rows.add_scaled(in.row(row) + i * size, weights.row(row)[(2 + i) * n + j], size, stream);
      }
    }
  });
}

auto build_match_streams(const MatchStreams& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix keys = builder.matrix(op.keys);
  const Matrix queries = builder.matrix(op.queries);
  const Matrix value = builder.matrix(op.value);
  const Matrix out = builder.matrix(op.out);
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    for (int first = 0; first < out.width; first += value.width) {
      const float dot = inner.rows.dot(keys.row(row) + first, queries.row(row) + first, value.width);
      inner.rows.scale(value.row(row), gate_of_match(dot, value.width), 0, value.width, out.row(row) + first);
    }
  });
}

auto build_attend_residuals(const AttendResiduals& op, KernelBuilder& builder, const TierKernels& inner) {
  std::vector<Matrix> sources;
  for (const ValueId id : op.sources) sources.push_back(builder.matrix(id));
  const Matrix out = builder.matrix(op.out);
  const float* query = builder.constant(op.query);
  const NormRow norm{.epsilon = op.epsilon, .width = out.width, .weight = builder.constant(op.norm)};
  return row_by_row(out, [=](const ForwardPass& /*pass*/, int row) {
    std::array<float, kMaxResiduals> weights{};
    float greatest = -INFINITY;
    for (size_t i = 0; i < sources.size(); ++i) {
      const float* source = sources[i].row(row);
      weights[i] = inner.rows.dot(source, query, out.width) * inverse_rms(inner.rows, source, out.width, norm.epsilon);
      greatest = std::max(greatest, weights[i]);
    }
    float total = 0;
    for (size_t i = 0; i < sources.size(); ++i) total += weights[i] = portable_exp(weights[i] - greatest);
    std::fill_n(out.row(row), out.width, 0.0F);
    for (size_t i = 0; i < sources.size(); ++i) {
      inner.rows.add_scaled(sources[i].row(row), weights[i] / total, out.width, out.row(row));
    }
    inner.rows.normalise(norm, out.row(row), out.row(row));
  });
}

}  // namespace

void add_stream_kernels(KernelTable& table) {
  add_tiered<WeighStreams>(table, "fp32, summed in 16 lanes", build_weigh_streams);
  add_tiered<ReadStreams>(table, "fp32", build_read_streams);
  add_tiered<GateStreams>(table, "fp32", build_gate_streams);
  add_tiered<WriteStreams>(table, "fp32", build_write_streams);
  add_tiered<MatchStreams>(table, "fp32, summed in 16 lanes", build_match_streams);
  add_tiered<AttendResiduals>(table, "fp32, summed in 16 lanes", build_attend_residuals);
}

}  // namespace quire::cpu
