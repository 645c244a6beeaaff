#include "verify/harness/reference/sparse.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace quire::harness {
namespace {

double dot_of_heads(const std::vector<double>& query, size_t head, const std::vector<double>& key, size_t kv_head,
                    size_t size) {
  const double* left = &query[head * size];
  const double* right = &key[kv_head * size];
  double sum = 0;
  for (size_t i = 0; i < size; ++i) sum += left[i] * right[i];
  return sum;
}

void append_best(const std::vector<double>& scores, size_t count, std::vector<double>& out) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return scores[index]; });
  order.resize(std::min(order.size(), count));
  std::ranges::sort(order);
  out.insert(out.end(), order.begin(), order.end());
  out.insert(out.end(), count - order.size(), -1);
}

// The cache and the position of each key.
std::vector<std::pair<int, int>> keys_in_sight(const SparseAttention& op, const SparseToken& token,
                                               std::span<const double> chosen) {
  std::vector<std::pair<int, int>> keys;
  if (op.window_cache >= 0) {
    const int first = token.program.cache(op.window_cache).retention.first_visible(token.position);
    for (int position = first; position <= token.position; ++position) keys.emplace_back(op.window_cache, position);
  }
  if (op.cache < 0) return keys;
  const int stride = token.program.cache(op.cache).stride;
  const int entries = (token.position + 1) / stride;
  for (int entry = 0; entry < entries; ++entry) {
    const int run = entry / op.run;
    const bool is_in_tail = op.tail && run == entries / op.run;
    if (chosen.empty() || is_in_tail || std::ranges::count(chosen, run) > 0) {
      keys.emplace_back(op.cache, entry * stride + stride - 1);
    }
  }
  return keys;
}

}  // namespace

std::vector<double> reference_choice(const ChooseKeys& op, const SparseToken& token, const std::vector<double>& query,
                                     const std::vector<double>& weights) {
  const size_t size = token.program.cache(op.cache).head_size;
  std::vector<std::vector<double>> scores(op.choices());
  for (int entry = 0; const auto& [position, key] : token.keys[op.cache]) {
    if (position > token.position) break;
    for (int head = 0; head < op.heads; ++head) {
      const double dot = dot_of_heads(query, head, key, 0, size);
      if (op.block > 0) {
        if (entry % op.block == 0) scores[head].push_back(dot);
        scores[head].back() = std::max(scores[head].back(), dot);
      } else {
        if (head == 0) scores[0].push_back(0);
        scores[0].back() += (weights.empty() ? 1 : weights[head]) * std::max(dot, 0.0);
      }
    }
    ++entry;
  }
  std::vector<double> out;
  for (std::vector<double>& own : scores) {
    std::fill_n(own.rbegin(), std::min<size_t>(op.latest, own.size()), INFINITY);
    append_best(own, token.program.value(op.out).width / op.choices(), out);
  }
  return out;
}

std::vector<double> reference_attention(const SparseAttention& op, const SparseToken& token,
                                        const std::vector<double>& query, const std::vector<double>& chosen) {
  const CacheInfo& shape = token.program.cache(op.either_cache());
  const size_t size = shape.value_size();
  const size_t count = chosen.size() / op.choices;
  const int group = op.heads / shape.kv_heads;
  std::vector<double> out(op.heads * size);
  for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
    const auto keys = keys_in_sight(op, token, std::span(chosen).subspan(op.choices > 1 ? kv_head * count : 0, count));
    for (int head = kv_head * group; head < (kv_head + 1) * group && !keys.empty(); ++head) {
      double* sums = &out[head * size];
      double total = op.sinks.empty() ? 0 : std::exp(double{op.sinks[head]});
      for (const auto& [cache, position] : keys) {
        const double weight =
            std::exp(op.scale * dot_of_heads(query, head, token.keys[cache].at(position), kv_head, shape.head_size));
        total += weight;
        const double* value = &token.values[cache].at(position)[kv_head * size];
        for (size_t i = 0; i < size; ++i) sums[i] += weight * value[i];
      }
      for (size_t i = 0; i < size; ++i) sums[i] /= total;
    }
  }
  return out;
}

}  // namespace quire::harness
