#pragma once

#include "program/op_kinds.h"
#include "runtime/portable_math.h"

// The few numbers of program/ops/streams.h that every backend works out one token at a time.
namespace quire {

// The columns that WeighStreams gives at most.
inline constexpr int kMaxStreamWeights = kMaxStreams * (kMaxStreams + 2);

QUIRE_PORTABLE float portable_sigmoid(float x) { return 1.0F / (1.0F + portable_exp(-x)); }

// A GPU waits for forty of these in a row, so it takes the one instruction that does not check for a subnormal.
QUIRE_PORTABLE float reciprocal_of_sum(float sum) {
#ifdef __CUDA_ARCH__
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(sum));
  return reciprocal;
#else
  return 1.0F / sum;
#endif
}

// Sinkhorn's iteration on a matrix of `count` by `count`. It starts from the softmax of each row of `logits`, plus
// `epsilon`. Each iteration divides the rows, except in the first, and then the columns by their sums plus `epsilon`,
// which is positive.
QUIRE_PORTABLE void balance_streams(const float* logits, int count, float epsilon, int iterations, float* out) {
  constexpr int kSide = kMaxStreams;
  float matrix[kSide][kSide];
  for (int i = 0; i < kSide; ++i) {
    float greatest = -INFINITY;
    for (int j = 0; j < kSide; ++j) {
      matrix[i][j] = i < count && j < count ? logits[i * count + j] : -INFINITY;
      greatest = matrix[i][j] > greatest ? matrix[i][j] : greatest;
    }
    float sum = 0;
    for (int j = 0; j < kSide; ++j) sum += matrix[i][j] = i < count ? portable_exp(matrix[i][j] - greatest) : 1.0F;
    const float scale = reciprocal_of_sum(sum);
    for (int j = 0; j < kSide; ++j) matrix[i][j] = i < count && j < count ? fmaf(matrix[i][j], scale, epsilon) : 0.0F;
  }
  for (int iteration = 0; iteration < iterations; ++iteration) {
    for (int i = 0; i < kSide && iteration > 0; ++i) {
      float sum = epsilon;
      for (int j = 0; j < kSide; ++j) sum += matrix[i][j];
      const float scale = reciprocal_of_sum(sum);
      for (int j = 0; j < kSide; ++j) matrix[i][j] *= scale;
    }
    for (int j = 0; j < kSide; ++j) {
      float sum = epsilon;
      for (int i = 0; i < kSide; ++i) sum += matrix[i][j];
      const float scale = reciprocal_of_sum(sum);
      for (int i = 0; i < kSide; ++i) matrix[i][j] *= scale;
    }
  }
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide; ++j) {
      if (i < count && j < count) out[i * count + j] = matrix[i][j];
    }
  }
}

// What MatchStreams multiplies the value by.
QUIRE_PORTABLE float gate_of_match(float dot, int width) {
  const float score = dot / sqrtf(static_cast<float>(width));
  const float root = sqrtf(fabsf(score) < 1e-6F ? 1e-6F : fabsf(score));
  return portable_sigmoid(score == 0 ? 0.0F : copysignf(root, score));
}

// The hash of EmbedNgrams. id_of(k) is the token k places back, or the separator where the sequence has none.
template <typename IdOf>
QUIRE_PORTABLE uint64_t hash_ngram(const int64_t* multipliers, int length, int32_t separator, const IdOf& id_of) {
  uint64_t hash = 0;
  bool is_cut = false;
  for (int back = 0; back < length; ++back) {
    const int32_t id = is_cut ? separator : id_of(back);
    is_cut = back > 0 && id == separator;
    hash ^= static_cast<uint64_t>(id) * static_cast<uint64_t>(multipliers[back]);
  }
  return hash;
}

}  // namespace quire
