#pragma once

#include <cstring>

#include "backend/cpu/ops/rows.h"

namespace quire::cpu {

// One sequence's entries in one KV head of a cache that has a stride. Each is named by its last position.
class CachedEntries {
 public:
  CachedEntries(const CacheLayout& layout, const ForwardPass& pass, int token, int kv_head)
      : layout_(layout),
        first_head_(pass.cache + layout.first_head_offset + static_cast<size_t>(kv_head) * layout.head_bytes),
        pages_(pass.batch.pages + pass.sequence_of(token).page_table(layout.group)) {}

  void store(int position, float* numbers) const {
    store_key(layout_, numbers, head_at(position), layout_.slot_of(position));
  }

  // These write CacheLayout::row_size() floats.
  void widen_key(const SparseKernels& inner, int position, float* to) const { widen(inner, position, 0, 0, to); }
  void widen_value(const SparseKernels& inner, int position, float* to) const {
    widen(inner, position, layout_.values_offset, kTile, to);
  }

 private:
  std::byte* head_at(int position) const {
    return first_head_ + static_cast<size_t>(pages_[position / kTile]) * layout_.page_bytes;
  }

  void widen(const SparseKernels& inner, int position, size_t offset, size_t first_scale, float* to) const {
    const std::byte* head = head_at(position);
    const auto slot = static_cast<size_t>(layout_.slot_of(position));
    const size_t bytes = size_of(layout_.type);
    float scale = 1;
    if (bytes == 1)
      std::memcpy(&scale, head + layout_.scales_offset + sizeof scale * (first_scale + slot), sizeof scale);
    const int size = layout_.row_size();
    inner.widen_entry(layout_.type, head + offset + slot * static_cast<size_t>(size) * bytes, scale, size, to);
  }

  const CacheLayout& layout_;
  std::byte* first_head_;
  const int32_t* pages_;
};

}  // namespace quire::cpu
