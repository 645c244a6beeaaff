#pragma once

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/kernel.h"

namespace quire::cuda {

// A cache's layout, without its place.
constexpr CacheLayout shape_of(const CacheInfo& cache) {
  return {cache.type,  cache.kv_heads,  cache.head_size, cache.latent_size > 0,
          cache.group, cache.retention, cache.stride,    cache.slots()};
}

// Where all pages serve the same caches, each layer's part of every page lies together, so that a kernel touches few
// TLB entries.
inline bool has_striped_pages(const Program& program) {
  return program.cache_groups.size() == 1 && program.states.empty();
}

// The layout of one of Program::caches.
CacheLayout cache_layout(const KernelBuilder& builder, int index);

// Scratch space for the results of decoding tiles, each with `value_size` numbers for a head.
float* reserve_partials(const Attention& attention, int value_size, KernelBuilder& builder);

AttentionArguments load_attention_arguments(const Attention& attention, KernelBuilder& builder);

}  // namespace quire::cuda
