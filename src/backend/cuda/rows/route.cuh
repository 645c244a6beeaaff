#pragma once

#include "backend/cuda/activation.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/rows/rows.h"

// A block's first warp routes a token. Lane l looks after experts l, l + 32 and so on.
namespace quire::cuda {

// Keys order as their numbers do. These two are below every number's, so that a choice is always left.
inline constexpr uint32_t kTaken = 0;
inline constexpr uint32_t kBarred = 1;

__device__ inline uint32_t key_of(float rank) {
  const uint32_t bits = __float_as_uint(fmaxf(rank, -INFINITY));
  return (bits & 0x80000000) != 0 ? ~bits : bits | 0x80000000;
}

__device__ inline float rank_of(uint32_t key) {
  return __uint_as_float((key & 0x80000000) != 0 ? key & 0x7FFFFFFF : ~key);
}

__device__ inline uint32_t greatest_in_warp(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
  return reduce_lanes(value, Greatest{});
#endif
}

// Returns whether a logit is NaN.
__device__ inline bool score(const RouteArguments& op, const float* logits, float* scores, uint32_t* keys) {
  const int experts = op.logits.width;
  float greatest = -INFINITY;
  bool has_nan = false;
#pragma unroll 4
  for (int e = threadIdx.x; e < experts; e += kWarp) {
    const float logit = logits[e];
    scores[e] = logit;
    greatest = fmaxf(greatest, logit);
    has_nan |= isnan(logit);
  }
  float sum = 0;
  if (op.scoring == Scoring::softmax) {
    greatest = rank_of(greatest_in_warp(key_of(greatest)));
    for (int e = threadIdx.x; e < experts; e += kWarp) sum += scores[e] = expf(scores[e] - greatest);
    sum = reduce_lanes(sum, Sum{});
  }
  for (int e = threadIdx.x; e < experts; e += kWarp) {
    if (op.scoring == Scoring::sqrt_softplus) {
      scores[e] = sqrtf(softplus(scores[e]));
    } else {
      scores[e] = op.scoring == Scoring::softmax ? scores[e] / sum : sigmoid(scores[e]);
    }
    keys[e] = key_of(scores[e] + (op.bias == nullptr ? 0.0F : op.bias[e]));
  }
  __syncwarp();
  return __any_sync(kAllLanes, has_nan) != 0;
}

__device__ inline void bar_lesser_groups(const RouteArguments& op, uint32_t* keys, uint32_t* group_keys) {
  const int size = op.logits.width / op.groups;
  for (int group = threadIdx.x; group < op.groups; group += kWarp) {
    uint32_t best = 0;
    uint32_t second = 0;
    for (int e = group * size; e < (group + 1) * size; ++e) {
      second = max(second, min(best, keys[e]));
      best = max(best, keys[e]);
    }
    group_keys[group] = op.group_leaders == 1 || size == 1 ? best : key_of(rank_of(best) + rank_of(second));
  }
  __syncwarp();
  for (int e = threadIdx.x; e < op.logits.width; e += kWarp) {
    const int own = e / size;
    int better = 0;
    for (int group = 0; group < op.groups; ++group) {
      better += group < own ? group_keys[group] >= group_keys[own] : group_keys[group] > group_keys[own];
    }
    if (better >= op.kept_groups) keys[e] = kBarred;
  }
  __syncwarp();
}

__device__ inline int take_best(int experts, uint32_t* keys) {
  uint32_t best = kTaken;
  int index = 0;
#pragma unroll 4
  for (int e = threadIdx.x; e < experts; e += kWarp) {
    index = keys[e] > best ? e : index;
    best = max(best, keys[e]);
  }
  const bool leads = best == greatest_in_warp(best);
  index = static_cast<int>(~greatest_in_warp(leads ? ~static_cast<uint32_t>(index) : 0));
  if (index % kWarp == threadIdx.x) keys[index] = kTaken;
  return index;
}

inline constexpr int kRouteWords = 3;  // Of shared memory, for each expert.

__device__ inline void route_token(const RouteArguments& op, const BatchTokens& batch, int row, const float* logits,
                                   uint32_t* words) {
  const int experts = op.logits.width;
  const int slots = op.out.width / 2;
  auto* scores = reinterpret_cast<float*>(words);
  uint32_t* keys = words + experts;
  uint32_t* chosen = keys + experts;  // Before that, the groups' keys.

  const bool has_nan = score(op, logits, scores, keys);
  if (op.kept_groups < op.groups) bar_lesser_groups(op, keys, chosen);
  const float* listed = op.by_token == nullptr ? nullptr : op.by_token + ptrdiff_t{batch.id(row)} * op.out.width;
  for (int slot = threadIdx.x; listed != nullptr && slot < slots; slot += kWarp) {
    scores[static_cast<int>(listed[slot])] *= listed[slots + slot];
  }
  __syncwarp();
  float sum = 0;
  for (int slot = 0; slot < slots; ++slot) {
    const int expert = listed == nullptr ? take_best(experts, keys) : static_cast<int>(listed[slot]);
    if (slot % kWarp == threadIdx.x) chosen[slot] = expert;
    sum += scores[expert];
  }
  float* out = static_cast<float*>(op.out.data) + ptrdiff_t{row} * op.out.stride;
  for (int slot = threadIdx.x; slot < slots; slot += kWarp) {
    const uint32_t expert = chosen[slot];
    float weight = (op.normalise ? scores[expert] / (sum + 1e-20F) : scores[expert]) * op.scale;
    if (op.expert_scales != nullptr) weight *= op.expert_scales[expert];
    out[slot] = static_cast<float>(expert);
    out[slots + slot] = has_nan ? NAN : weight;
  }
}

}  // namespace quire::cuda
