#pragma once

#include <cstddef>

#include "base/dtype.h"
#include "program/retention.h"

namespace quire {
class KernelBuilder;
struct CacheInfo;
}  // namespace quire

namespace quire::cpu {

// Tokens in a page, and columns in a tile. A tile's row is one or more whole vectors on every tier.
inline constexpr int kTile = 16;

// Where one of a program's caches lies in each page. A cache holds every KV head in turn:
//
//   keys     [head_size][token]
//   values   [padded_size / kTile][token][kTile], except in a latent cache
//   scales   float [keys, values][token], for one-byte types: an entry is its scale times its codes
//
// Both products of attention therefore read tiles whose columns are outputs. In a cache with a stride, whose entries
// are read one at a time, keys and values are each [slot][row_size()] instead.
struct CacheLayout {
  DType type = DType::f32;
  int kv_heads = 0;
  int head_size = 0;
  int value_size = 0;
  int padded_size = 0;  // Of a value.
  bool is_latent = false;
  int group = 0;
  Retention retention;
  int stride = 0;

  size_t values_offset = 0;  // From the head's start.
  size_t scales_offset = 0;
  size_t head_bytes = 0;
  size_t first_head_offset = 0;  // From the page's start.
  size_t page_bytes = 0;

  constexpr int row_size() const { return (head_size + kTile - 1) / kTile * kTile; }
  constexpr int slot_of(int position) const { return position % kTile / (stride > 0 ? stride : 1); }
};

CacheLayout cache_layout(const KernelBuilder& builder, int cache);

// What one page's tokens take in a cache.
size_t bytes_in_page(const CacheInfo& cache);

// Write one token's entry at `slot` of the head that starts at `head`. They overwrite their padded_size `numbers`.
void store_key(const CacheLayout& layout, float* numbers, std::byte* head, int slot);
void store_value(const CacheLayout& layout, float* numbers, std::byte* head, int slot);

}  // namespace quire::cpu
