#include <array>
#include <cmath>

#include "backend/cpu/ops/rows.h"
#include "runtime/portable_math.h"

namespace quire::cpu {
namespace {

// Counting the row itself.
int rows_in_reach(const ForwardPass& pass, int row, int reach) {
  return std::min(reach, row - pass.sequence_of(row).first_token + 1);
}

auto build_frame_convolution(const FrameConvolution& op, KernelBuilder& builder) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  const float* weights = builder.constant(op.weights);
  return row_by_row(out, [=, taps = op.taps](const ForwardPass& pass, int row) {
    float* sums = out.row(row);
    std::fill_n(sums, out.width, 0.0F);
    for (ptrdiff_t back = 0; back < rows_in_reach(pass, row, taps); ++back) {
      for (int i = 0; i < out.width; ++i) sums[i] += weights[back * out.width + i] * in.row(row - back)[i];
    }
  });
}

auto build_near_attention(const NearAttention& op, KernelBuilder& builder, const TierKernels& inner) {
  const Matrix query = builder.matrix(op.query);
  const Matrix key = builder.matrix(op.key);
  const Matrix value = builder.matrix(op.value);
  const Matrix out = builder.matrix(op.out);
  const float* distance_keys = builder.constant(op.distance_keys);
  const int size = out.width / op.heads;
  return row_by_row(out, [=, reach = op.reach, cap = op.soft_cap](const ForwardPass& pass, int row) {
    const int count = rows_in_reach(pass, row, reach);
    float* sums = out.row(row);
    std::fill_n(sums, out.width, 0.0F);
    for (int first = 0; first < out.width; first += size) {
      std::array<float, NearAttention::kMostReach> products{};
      for (ptrdiff_t back = 0; back < count; ++back) {
        for (int i = first; i < first + size; ++i) {
          products[back] += query.row(row)[i] * (key.row(row - back)[i] + distance_keys[back * out.width + i]);
        }
      }
      std::array<float, NearAttention::kMostReach> scores{};
      inner.rows.scale(products.data(), 1, cap, count, scores.data());
      const float peak = *std::max_element(scores.begin(), scores.begin() + count);
      float total = 0;
      for (int back = 0; back < count; ++back) {
        const float weight = std::isnan(scores[back] - peak) ? NAN : portable_exp(scores[back] - peak);
        total += weight;
        for (int i = first; i < first + size; ++i) sums[i] += weight * value.row(row - back)[i];
      }
      for (int i = first; i < first + size; ++i) sums[i] /= total;
    }
  });
}

}  // namespace

void add_frame_kernels(KernelTable& table) {
  add_portable<FrameConvolution>(table, "fp32", build_frame_convolution);
  add_tiered<NearAttention>(table, "fp32", build_near_attention);
}

}  // namespace quire::cpu
