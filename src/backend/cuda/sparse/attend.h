#pragma once

#include "backend/cuda/attention/cache.h"
#include "backend/cuda/forward_pass.h"
#include "runtime/kernels/sparse_math.h"

namespace quire::cuda {

struct SparseArguments {
  CacheLayout cache;  // Where the op lacks one of these, it is the other.
  CacheLayout window_cache;
  KeyRule rule;
  int heads = 0;
  int group = 0;  // Query heads for each KV head.
  int value_size = 0;
  float scale = 0;
  const float* sinks = nullptr;
  Matrix query;
  Matrix chosen;
  Matrix out;

  constexpr const float* choice_of(int token, int kv_head) const {
    return rule.count == 0 ? nullptr : chosen.row(token) + (chosen.width > rule.count ? kv_head * rule.count : 0);
  }
  // In bytes from an entry's key.
  constexpr int value_offset(const CacheLayout& in) const {
    return in.latent ? (in.head_size - value_size) * static_cast<int>(size_of(in.type)) : in.values_offset();
  }
};

inline constexpr int kMaxSparseValueSize = 512;

void launch_plain_sparse_attention(const ForwardPass& pass, const SparseArguments& arguments);

// The tensor cores' kernel cuts a token's list of keys into segments of this size, which is part of the numerics.
inline constexpr int kSegmentKeys = 64;
inline constexpr int kSparseTileHeads = 16;

// What a block needs to hold so many tiles of heads and so many segments, and at most what it has besides.
constexpr size_t sparse_shared_bytes(const CacheLayout& cache, int head_tiles, int stages) {
  const int rows = head_tiles * kSparseTileHeads + stages * kSegmentKeys * (cache.latent ? 1 : 2);
  return static_cast<size_t>(rows) * static_cast<size_t>(2 * cache.head_size + 16);
}
constexpr size_t sparse_static_bytes(int head_tiles) {
  return size_t{4352} + size_t{2816} * static_cast<size_t>(head_tiles);
}

// A few tokens cannot fill the card, so their segments are computed apart and merged by a second kernel.
struct SparseSpace {
  float* partials = nullptr;  // [token][segment][head][segment_floats()]
  int segments = 0;           // The most that a token has.
  int tokens = 0;             // The most that are split.
  int multiprocessors = 0;
  size_t shared_bytes = 0;  // The most that a block may have.
  // If present, the merge also gives `turned`: the result as a RotateHeads that only undoes `rotations` leaves it.
  Matrix rotations;
  Matrix turned;
};

void launch_tensor_sparse_attention(const ForwardPass& pass, const SparseArguments& arguments,
                                    const SparseSpace& space);

// A segment's weighted values, then its greatest score and its sum of weights, padded to 16 bytes.
constexpr int segment_floats(int value_size) { return value_size + 4; }

}  // namespace quire::cuda
