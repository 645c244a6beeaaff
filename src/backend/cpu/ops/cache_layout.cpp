#include "backend/cpu/ops/cache_layout.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/checked.h"
#include "runtime/kernels/builder.h"
#include "runtime/portable_math.h"

namespace quire::cpu {
namespace {

constexpr size_t kCacheLine = 64;
static_assert(kTile == CacheInfo::kStrideTokens);

CacheLayout head_layout(const CacheInfo& cache) {
  CacheLayout layout{.type = cache.type,
                     .kv_heads = cache.kv_heads,
                     .head_size = cache.head_size,
                     .value_size = cache.value_size(),
                     .padded_size = round_up(cache.value_size(), kTile),
                     .is_latent = cache.latent_size > 0,
                     .group = cache.group,
                     .retention = cache.retention,
                     .stride = cache.stride};
  const size_t column_bytes = static_cast<size_t>(cache.slots()) * size_of(cache.type);
  const auto bytes_of = [&](int columns) { return round_up(static_cast<size_t>(columns) * column_bytes, kCacheLine); };
  layout.values_offset = bytes_of(cache.stride > 0 ? layout.row_size() : layout.head_size);
  layout.scales_offset = layout.values_offset + (layout.is_latent ? 0 : bytes_of(layout.padded_size));
  layout.head_bytes = layout.scales_offset + (size_of(cache.type) == 1 ? sizeof(float) * 2 * kTile : 0);
  return layout;
}

// Stretches `numbers` so that the greatest magnitude is `limit`, and returns the scale that undoes it. The scale of an
// entry that holds NaN or an infinity is not finite either.
float stretch(std::span<float> numbers, float limit) {
  uint32_t greatest = bits_of_float(1e-30F);
  for (const float number : numbers) greatest = std::max(greatest, bits_of_float(number) & 0x7FFFFFFF);
  const float scale = float_from_bits(greatest) / limit;
  for (float& number : numbers) number /= scale;
  return scale;
}

// Adding the constant leaves the nearest integer in the low bits.
uint8_t float_to_int8(float value) { return static_cast<uint8_t>(bits_of_float(value + 0x1.8p23F)); }

// Narrows the first `count` numbers, and puts number i at element place(i) of `to`.
template <typename Place>
void store_entry(DType type, float* numbers, int count, std::byte* to, std::byte* scale_to, Place place) {
  const auto store_each = [&](auto convert) {
    for (int i = 0; i < count; ++i) {
      const auto stored = convert(numbers[i]);
      std::memcpy(to + static_cast<size_t>(place(i)) * sizeof stored, &stored, sizeof stored);
    }
  };
  if (size_of(type) == 1) {
    const float scale = stretch({numbers, static_cast<size_t>(count)}, type == DType::i8 ? 127.0F : kMaxE4m3);
    std::memcpy(scale_to, &scale, sizeof scale);
  }
  switch (type) {
    case DType::f16:
      return store_each([](float value) { return float_to_f16(value); });
    case DType::bf16:
      return store_each([](float value) { return float_to_bf16(value); });
    case DType::f8_e4m3:
      return store_each([](float value) { return float_to_e4m3(value); });
    case DType::i8:
      return store_each([](float value) { return float_to_int8(value); });
    default:
      return store_each([](float value) { return value; });
  }
}

}  // namespace

CacheLayout cache_layout(const KernelBuilder& builder, int cache) {
  CacheLayout layout = head_layout(builder.program.cache(cache));
  layout.first_head_offset = builder.pages.cache_offsets[static_cast<size_t>(cache)];
  layout.page_bytes = builder.pages.page_bytes;
  return layout;
}

size_t bytes_in_page(const CacheInfo& cache) {
  return static_cast<size_t>(cache.kv_heads) * head_layout(cache).head_bytes;
}

void store_key(const CacheLayout& layout, float* numbers, std::byte* head, int slot) {
  std::byte* scale = head + layout.scales_offset + sizeof(float) * static_cast<size_t>(slot);
  const int first = layout.stride > 0 ? slot * layout.row_size() : slot;
  const int step = layout.stride > 0 ? 1 : kTile;
  store_entry(layout.type, numbers, layout.head_size, head, scale, [=](int i) { return first + i * step; });
  if (layout.is_latent && size_of(layout.type) == 1) std::memcpy(scale + sizeof(float) * kTile, scale, sizeof(float));
}

void store_value(const CacheLayout& layout, float* numbers, std::byte* head, int slot) {
  std::fill(numbers + layout.head_size, numbers + layout.padded_size, 0.0F);
  std::byte* scale = head + layout.scales_offset + sizeof(float) * static_cast<size_t>(kTile + slot);
  const int first = slot * (layout.stride > 0 ? layout.row_size() : kTile);
  const int step = layout.stride > 0 ? kTile : kTile * kTile;
  store_entry(layout.type, numbers, layout.padded_size, head + layout.values_offset, scale,
              [=](int i) { return first + i / kTile * step + i % kTile; });
}

}  // namespace quire::cpu
