#pragma once

#include "backend/cuda/attention/attention.h"

// Attention over a latent cache, on tensor cores.
namespace quire::cuda {

// The kernels are for keys that are an eighth wider than their latent part, which has one of two sizes.
constexpr bool has_latent_kernel(int head_size, int latent_size) {
  return (latent_size == 256 || latent_size == 512) && head_size == latent_size + latent_size / 8;
}

struct LatentArguments {
  AttentionArguments attention;
  float* partials = nullptr;  // [tile][head][partial_floats(the latent size)]
  int cache_pages = 0;
  int multiprocessors = 0;
  size_t shared_bytes = 0;  // The most that a block may have.
};

// Takes the decode items, and ends by launching the merge of those that shared a token.
void launch_latent_decode(const ForwardPass& pass, const LatentArguments& arguments);

// This or the next takes the prefill items.
void launch_latent_prefill(const ForwardPass& pass, const LatentArguments& arguments);

inline constexpr int kWarpgroupLatentSize = 512;

// The cache has the queries' type.
void launch_warpgroup_latent_prefill(const ForwardPass& pass, const LatentArguments& arguments);

}  // namespace quire::cuda
