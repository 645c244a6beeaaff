#pragma once

#include <cstddef>

#include "base/dtype.h"
#include "program/retention.h"

namespace quire::cuda {

inline constexpr int kPageTokens = 16;

// One layer's keys and values. Its part of a page holds each KV head in turn:
//
//   keys    [token][stored_size], padded with zeros
//   values  [token][stored_size], unless the cache is latent
//   peaks   float [keys, values][token], for one-byte types: an entry is its codes times peak / code_limit()
//
// Written values are finite: a token whose value is not gets a NaN key instead. Whatever attends to it is then NaN,
// while earlier tokens of its tile, which give it a weight of zero, are unharmed.
struct CacheLayout {
  DType type = DType::f32;
  int kv_heads = 0;
  int head_size = 0;
  bool latent = false;
  int group = 0;
  Retention retention;
  int stride = 0;           // See CacheInfo::stride.
  int slots = kPageTokens;  // Rows of keys in a page.
  std::byte* pages = nullptr;
  size_t page_stride = 0;

  constexpr int stored_size() const { return (head_size + 15) / 16 * 16; }
  constexpr bool has_peaks() const { return size_of(type) == 1; }
  constexpr float code_limit() const { return has_peaks() ? (type == DType::i8 ? 127.0F : kMaxE4m3) : 1.0F; }

  constexpr int row_bytes() const { return stored_size() * static_cast<int>(size_of(type)); }
  // In bytes from a head's start.
  constexpr int values_offset() const { return slots * row_bytes(); }
  constexpr int peaks_offset() const { return (latent ? 1 : 2) * values_offset(); }
  constexpr int head_bytes() const { return peaks_offset() + (has_peaks() ? 2 * kPageTokens * int{sizeof(float)} : 0); }
  constexpr size_t page_bytes() const { return static_cast<size_t>(kv_heads) * static_cast<size_t>(head_bytes()); }

  constexpr std::byte* head(int page, int kv_head) const {
    return pages + static_cast<size_t>(page) * page_stride + static_cast<ptrdiff_t>(kv_head) * head_bytes();
  }
};

}  // namespace quire::cuda
