#include "engine/adapters/base_weights.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace quire {
namespace {

// Calls visit(row, its numbers in input order) for each row in turn.
template <typename Visit>
void for_each_decoded_row(const Tensor& matrix, const Visit& visit) {
  constexpr int64_t kStripRows = 64;
  const auto columns = static_cast<size_t>(matrix.columns());
  const std::span<const int32_t> order = matrix.column_order();
  std::vector<float> stored(kStripRows * columns);
  std::vector<float> ordered(order.size());
  Strip strip;
  for (int64_t first = 0; first < matrix.rows(); first += kStripRows) {
    const int64_t rows = std::min(kStripRows, matrix.rows() - first);
    matrix.read(first, rows, strip);
    decode(matrix.encoding(), strip, stored.data());
    matrix.release(first, rows);
    for (size_t row = 0; row < static_cast<size_t>(rows); ++row) {
      const std::span<float> numbers = std::span(stored).subspan(row * columns, columns);
      for (size_t i = 0; i < order.size(); ++i) ordered[static_cast<size_t>(order[i])] = numbers[i];
      visit(static_cast<size_t>(first) + row, order.empty() ? numbers : std::span(ordered));
    }
  }
}

double sum_of_squares(std::span<const float> numbers) {
  constexpr size_t kLanes = 8;
  std::array<double, kLanes> sums{};
  size_t first = 0;
  for (; first + kLanes <= numbers.size(); first += kLanes) {
    for (size_t i = 0; i < kLanes; ++i) sums[i] += double{numbers[first + i]} * numbers[first + i];
  }
  double sum = 0;
  for (const double number : numbers.subspan(first)) sum += number * number;
  for (const double lane : sums) sum += lane;
  return sum;
}

std::vector<float> transposed(const std::vector<float>& matrix, size_t rows) {
  const size_t columns = matrix.size() / rows;
  std::vector<float> result(matrix.size());
  for (size_t i = 0; i < matrix.size(); ++i) result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

// How far a row may lie from the one that it was rounded or quantised from, as a share of its length: about three times
// the usual error. FP8, and a scale for a whole row, cost more than their eight bits suggest.
double rounding_share(const Encoding& encoding) {
  if (encoding.kind == EncodingKind::dense) return 0x1p-8;
  const int bits = encoding.code_bits / (encoding.codebook != nullptr ? encoding.codebook->vector : 1);
  const bool is_coarse = encoding.kind == EncodingKind::fp8 || encoding.block == 0;
  return std::clamp(std::ldexp(1.0, 2 - bits), is_coarse ? 0x1p-4 : 0.0, 0.5);
}

}  // namespace

std::vector<float> dora_gains(const AdapterSite& site, const LowRank& matrices, std::vector<float> magnitudes) {
  // What is added to the stored matrix is scale * left * right.
  const auto rank = static_cast<size_t>(matrices.rank);
  const std::vector<float> left = site.is_table ? transposed(matrices.a, rank) : matrices.b;
  const std::vector<float> right = site.is_table ? transposed(matrices.b, magnitudes.size()) : matrices.a;
  std::vector<double> squares(magnitudes.size());
  for_each_decoded_row(*site.matrix, [&](size_t row, std::span<float> weights) {
    for (size_t r = 0; r < rank; ++r) {
      const float factor = matrices.scale * left[row * rank + r];
      const float* added = &right[r * weights.size()];
      for (size_t i = 0; i < weights.size(); ++i) weights[i] += factor * added[i];
    }
    if (site.is_table) {
      for (size_t i = 0; i < weights.size(); ++i) squares[i] += double{weights[i]} * weights[i];
    } else {
      squares[row] = sum_of_squares(weights);
    }
  });
  for (size_t i = 0; i < squares.size(); ++i) magnitudes[i] /= static_cast<float>(std::sqrt(squares[i]));
  return magnitudes;
}

bool is_copy_of(const StoredTensor& copy, const Tensor& matrix) {
  if (copy.shape != Shape{matrix.rows(), matrix.columns()} || !copy.float_type()) return false;
  // The floor is for numbers that underflow.
  const bool is_dense = matrix.encoding().kind == EncodingKind::dense;
  const double share = rounding_share(matrix.encoding());
  const double floor = (is_dense ? 1e-7 : 1e-4) * std::sqrt(static_cast<double>(matrix.columns()));
  const DType type = copy.float_type().value_or(DType::f32);
  std::vector<float> copied(static_cast<size_t>(matrix.columns()));
  bool is_near = true;
  for_each_decoded_row(matrix, [&](size_t row, std::span<float> own) {
    widen(type, &copy.bytes[row * copied.size() * size_of(type)], copied.size(), copied.data());
    for (size_t i = 0; i < own.size(); ++i) own[i] -= copied[i];
    is_near &= std::sqrt(sum_of_squares(own)) <= share * std::sqrt(sum_of_squares(copied)) + floor;
  });
  copy.release();
  return is_near;
}

}  // namespace quire
