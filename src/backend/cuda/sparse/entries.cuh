#pragma once

#include "backend/cuda/attention/cache.h"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"

// Single entries of a cache that has a stride. Each is named by its last position.
namespace quire::cuda {

template <typename Body>
__device__ __forceinline__ void with_cache_type(DType type, const Body& body) {
  with_type<DType::bf16, DType::f16, DType::f8_e4m3, DType::i8, DType::f32>(type, body);
}

struct Entry {
  std::byte* key;
  float* peaks;  // The key's, and kPageTokens further on the value's.

  __device__ __forceinline__ Entry(const CacheLayout& cache, int page, int kv_head, int position) {
    std::byte* head = cache.head(page, kv_head);
    const int slot = position % kPageTokens / cache.stride;
    key = head + slot * cache.row_bytes();
    peaks = reinterpret_cast<float*>(head + cache.peaks_offset()) + slot;
  }

  // One of `threads` neighbours that bring the key to L2.
  __device__ __forceinline__ void prefetch(const CacheLayout& cache, int threads) const {
    constexpr int kLine = 128;
    for (int at = threadIdx.x % threads * kLine; at < cache.row_bytes(); at += threads * kLine)
      prefetch_to_l2(key + at);
  }

  __device__ __forceinline__ float key_scale(const CacheLayout& cache) const {
    return cache.has_peaks() ? peaks[0] / cache.code_limit() : 1.0F;
  }
  __device__ __forceinline__ float value_scale(const CacheLayout& cache) const {
    return cache.has_peaks() ? peaks[cache.latent ? 0 : kPageTokens] / cache.code_limit() : 1.0F;
  }
};

// An element of a key or value, before its scale.
__device__ __forceinline__ float load_code(const CacheLayout& cache, const std::byte* row, int column) {
  float code = 0;
  with_cache_type(cache.type, [&]<DType kType>(TypeTag<kType>) {
    code = widen_one<kType>(reinterpret_cast<const Stored<kType>*>(row)[column]);
  });
  return code;
}

template <DType kType, DType kCache>
__device__ __forceinline__ uint4 as_operand(const Chunk<kCache>& codes, float scale) {
  if constexpr (kCache == kType) {
    return {codes.words[0], codes.words[1], codes.words[2], codes.words[3]};
  } else {
    return as_operand<kType>(Chunk<kType>::of([&](int i) { return codes[i] * scale; }), 1);
  }
}

// One whole warp stores the key whose element i is number(i), in a latent cache with one head.
template <typename Number>
__device__ __forceinline__ void store_entry(const CacheLayout& cache, int page, int position, const Number& number) {
  const Entry entry(cache, page, 0, position);
  const int lane = threadIdx.x % kWarp;
  float scale = 1;
  if (cache.has_peaks()) {
    unsigned greatest = __float_as_uint(1e-30F);  // As integers, so that a NaN is the greatest.
    for (int i = lane; i < cache.head_size; i += kWarp) greatest = max(greatest, __float_as_uint(number(i)) << 1 >> 1);
    const float peak = __uint_as_float(reduce_lanes(greatest, Greatest{}));
    if (lane == 0) entry.peaks[0] = peak;
    scale = cache.code_limit() / peak;
  }
  for (int i = lane; i < cache.stored_size(); i += kWarp) {
    const float scaled = i < cache.head_size ? number(i) * scale : 0.0F;
    with_cache_type(cache.type, [&]<DType kType>(TypeTag<kType>) {
      reinterpret_cast<Stored<kType>*>(entry.key)[i] = narrow_one<kType>(scaled);
    });
  }
}

}  // namespace quire::cuda
