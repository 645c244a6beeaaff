#pragma once

#include "backend/cuda/attention/cache.h"
#include "backend/cuda/attention/work.h"
#include "backend/cuda/forward_pass.h"

namespace quire::cuda {

struct PrepareArguments {
  CacheLayout cache;
  int heads = 0;
  float epsilon = 0;
  bool interleaved = false;
  float query_growth = 0;
  int growth_period = 0;
  int growth_offset = 0;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix rotations;
  Matrix out;
};

void launch_prepare_any(const ForwardPass& pass, const PrepareArguments& arguments);

// A head that is normalised or scaled must fit one warp.
inline constexpr int kMaxReducedHeadSize = 512;

// For 16-bit heads whose size and rotated part are multiples of 16.
void launch_prepare_wide(const ForwardPass& pass, const PrepareArguments& arguments);

// For 16-bit heads whose size is 8 more than a multiple of 16, as towers' 72 is. They have no norm, and turn by halves,
// wholly or not at all.
void launch_prepare_halves(const ForwardPass& pass, const PrepareArguments& arguments);

struct AttentionArguments {
  CacheLayout cache;
  int heads = 0;
  int group = 0;  // Query heads for each KV head.
  int value_size = 0;
  float scale = 0;
  float soft_cap = 0;
  const float* sinks = nullptr;
  bool bidirectional = false;
  bool media_both_ways = false;
  Matrix query;
  Matrix out;
  const float* distance_bias = nullptr;  // Only the plain kernel adds it. Each head has 2 * reach + 1 numbers.
  int reach = 0;

  // A token sees the keys from cache.retention.first_visible(position) to just before this.
  constexpr int keys_end(const BatchSequence& sequence, int position) const {
    const int end = sequence.first_position + sequence.token_count;
    if (bidirectional) return position + 1 + cache.retention.visible_ahead(end - position - 1);
    return media_both_ways && position >= sequence.both_ways_from ? end : position + 1;
  }
};

inline constexpr int kMaxPlainHeadSize = 1024;
inline constexpr int kMaxPlainValueSize = 512;

void launch_plain_attention(const ForwardPass& pass, const AttentionArguments& arguments);

inline constexpr int kMaxTensorHeadSize = 256;

constexpr bool has_warpgroup_attention(DType cache, int head_size) {
  return size_of(cache) == 2 || (cache == DType::f8_e4m3 && head_size <= 128);
}

// Where the blocks of the decode kernel meet.
struct DecodeSpace {
  float* partials = nullptr;     // [tile][head][partial_floats()]
  unsigned* arrivals = nullptr;  // [token][head], zero between kernels. If null, launch_merge() must follow.
};

// A tile's weighted values, then its greatest score and its sum of weights, padded to 16 bytes.
constexpr int partial_floats(int head_size) { return head_size + 4; }

void launch_decode_attention(const ForwardPass& pass, const AttentionArguments& arguments, const DecodeSpace& space);
// Folds the tiles of the tokens that several blocks shared. A head has a multiple of kMergedColumns results.
inline constexpr int kMergedColumns = 64;
void launch_merge(const ForwardPass& pass, const AttentionArguments& arguments, const float* partials);
void launch_prefill_attention(const ForwardPass& pass, const AttentionArguments& arguments);
// The cache has the queries' type, or is FP8.
void launch_warpgroup_attention(const ForwardPass& pass, const AttentionArguments& arguments, int multiprocessors);

}  // namespace quire::cuda
