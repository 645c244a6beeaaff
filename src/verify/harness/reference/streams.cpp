#include "verify/harness/reference/streams.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "verify/harness/harness.h"

namespace quire::harness {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// Times `weights`, if there are any.
std::vector<double> rms_normed(std::vector<double> row, double epsilon, const std::vector<float>& weights) {
  const double mean = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / static_cast<double>(row.size());
  for (size_t i = 0; i < row.size(); ++i) row[i] *= (weights.empty() ? 1 : weights[i]) / std::sqrt(mean + epsilon);
  return row;
}

// Divides each of a square matrix's `count` lines by its sum plus `epsilon`. A line's numbers lie `step` apart.
void divide_lines(std::span<double> matrix, size_t count, size_t step, double epsilon) {
  for (size_t line = 0; line < count; ++line) {
    const size_t first = step == 1 ? line * count : line;
    double sum = epsilon;
    for (size_t i = 0; i < count; ++i) sum += matrix[first + i * step];
    for (size_t i = 0; i < count; ++i) matrix[first + i * step] /= sum;
  }
}

}  // namespace

std::vector<double> weigh_streams(const WeighStreams& op, const std::vector<double>& in) {
  const size_t n = op.streams;
  const std::vector<double> normed = rms_normed(in, op.norm_epsilon, {});
  std::vector<double> out;
  for (size_t i = 0; i < op.biases.size(); ++i) {
    const double product = std::inner_product(normed.begin(), normed.end(), &op.projection[i * in.size()], 0.0);
    const double logit = op.scales[i] * product + op.biases[i];
    if (i < n) {
      out.push_back(logistic(logit) + op.epsilon);
    } else {
      out.push_back(i < 2 * n ? 2 * logistic(logit) : std::exp(logit));
    }
  }
  if (out.size() == n) return out;
  const std::span<double> matrix = std::span(out).subspan(2 * n);
  divide_lines(matrix, n, 1, 0);
  for (double& number : matrix) number += op.epsilon;
  for (int iteration = 0; iteration < op.iterations; ++iteration) {
    if (iteration > 0) divide_lines(matrix, n, 1, op.epsilon);
    divide_lines(matrix, n, n, op.epsilon);
  }
  return out;
}

std::vector<double> read_streams(const ReadStreams& op, const std::vector<double>& in, std::vector<double> weights) {
  const size_t width = op.norm.size();
  const size_t streams = in.size() / width;
  if (weights.empty()) weights.assign(streams, 1 / static_cast<double>(streams));
  std::vector<double> sum(width);
  for (size_t i = 0; i < in.size(); ++i) sum[i % width] += weights[i / width] * in[i];
  return rms_normed(sum, op.epsilon, op.norm);
}

std::vector<double> gate_streams(const std::vector<double>& in, const std::vector<double>& gates, size_t width) {
  std::vector<double> sum(width);
  for (size_t i = 0; i < in.size(); ++i) sum[i % width] += logistic(gates[i]) * in[i];
  return sum;
}

std::vector<double> write_streams(const std::vector<double>& in, const std::vector<double>& added,
                                  const std::vector<double>& weights, const std::vector<double>& gates) {
  const size_t width = added.size();
  const size_t n = in.size() / width;
  std::vector<double> out(in.size());
  for (size_t at = 0; at < out.size(); ++at) {
    const size_t j = at / width;
    out[at] = gates.empty() ? weights[n + j] * added[at % width] : in[at] + 2 * logistic(gates[j]) * added[at % width];
    for (size_t i = 0; i < n && gates.empty(); ++i) out[at] += weights[2 * n + i * n + j] * in[i * width + at % width];
  }
  return out;
}

std::vector<double> match_streams(const std::vector<double>& keys, const std::vector<double>& queries,
                                  const std::vector<double>& value) {
  std::vector<double> out;
  for (size_t first = 0; first < keys.size(); first += value.size()) {
    const double score = std::inner_product(&keys[first], &keys[first] + value.size(), &queries[first], 0.0) /
                         std::sqrt(static_cast<double>(value.size()));
    const double gate = logistic(std::copysign(std::sqrt(std::max(std::abs(score), 1e-6)), score));
    for (const double number : value) out.push_back(gate * number);
  }
  return out;
}

std::vector<double> attend_residuals(const AttendResiduals& op, std::span<const std::vector<double>> sources) {
  std::vector<double> sum(op.query.size());
  double total = 0;
  for (const std::vector<double>& source : sources) {
    const std::vector<double> terms = rms_normed(source, op.epsilon, op.query);
    const double weight = std::exp(std::accumulate(terms.begin(), terms.end(), 0.0));
    total += weight;
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * source[i];
  }
  for (double& number : sum) number /= total;
  return rms_normed(sum, op.epsilon, op.norm);
}

std::vector<double> embed_ngrams(const EmbedNgrams& op, int sequence, int position) {
  int start = position;  // Of the tokens since the last separator before this one.
  while (start > 0 && token_at(sequence, start - 1) != op.separator) --start;
  std::vector<double> out;
  for (size_t head = 0; head < op.tables.size(); ++head) {
    int64_t hash = 0;
    for (int back = 0; back < op.lengths[head]; ++back) {
      hash ^= op.multipliers[back] * (position - back < start ? op.separator : token_at(sequence, position - back));
    }
    const TensorPtr& table = op.tables[head];
    std::ranges::copy(decode_all(*slice_rows(table, hash % table->rows(), 1)), std::back_inserter(out));
  }
  return out;
}

}  // namespace quire::harness
