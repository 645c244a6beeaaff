#pragma once

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/tensor_core.cuh"

// A tile's keys and values on their way from the cache into shared memory.
namespace quire::cuda {

inline constexpr int kTilePages = kTileKeys / kPageTokens;

template <DType kCache>
inline constexpr bool kHasPeaks = size_of(kCache) == 1;

// Copies 16 bytes, or writes zeros without reading.
__device__ __forceinline__ void start_copy_if(uint32_t to, const void* from, bool wanted) {
  asm volatile(
      "{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, skip; }" ::"r"(to),
      "l"(from), "r"(uint32_t{wanted})
      : "memory");
}

// kTileKeys rows in shared memory, in bands of 128 bytes whose 16-byte cells are swizzled as wgmma expects. No eight
// rows of one column share a bank.
template <DType kType, int kColumns>
struct Panel {
  static constexpr int kRowBytes = kColumns * size_of(kType);
  static constexpr int kCells = kRowBytes / 16;
  static constexpr int kPitch = kRowBytes < 128 ? kRowBytes : 128;
  static constexpr int kBandBytes = kTileKeys * kPitch;
  static constexpr int kBytes = kTileKeys * kRowBytes;

  // Eight rows further on is 8 * kPitch bytes further on.
  static __device__ __forceinline__ uint32_t offset(unsigned row, unsigned cell) {
    const unsigned twist = kPitch == 128 ? row % 8 : row / 2 % 4;
    return cell / 8 * kBandBytes + row * kPitch + (cell % 8 ^ twist) * 16;
  }
};

// Reads one KV head's keys from `first` to `end`, a tile at a time. Each of kWarps warps takes whole pages. The rest of
// a tile is zeros, since the cache may hold NaN there, or another sequence's page.
template <DType kCache, int kWarps>
class TileSource {
 public:
  static constexpr int kWarpPages = kTilePages / kWarps;

  // This warp's part of a tile.
  struct Tile {
    int first_key;
    int pages[kWarpPages];
  };

  __device__ __forceinline__ TileSource(const CacheLayout& cache, const int32_t* pages, int kv_head, int first, int end)
      : cache_(cache), pages_(pages), head_(cache.head(0, kv_head)), first_(first), end_(end) {}

  __device__ __forceinline__ Tile find(int tile) const {
    Tile part{tile * kTileKeys + first_row()};
#pragma unroll
    for (int i = 0; i < kWarpPages; ++i) {
      part.pages[i] = has_page(part, i) ? pages_[static_cast<unsigned>(part.first_key) / kPageTokens + i] : 0;
    }
    return part;
  }

  template <int kColumns>
  __device__ __forceinline__ void fetch_keys(const Tile& tile, uint32_t to, int first_column = 0) const {
    fetch<kColumns>(tile, to, 0, first_column);
  }

  template <int kColumns>
  __device__ __forceinline__ void fetch_values(const Tile& tile, uint32_t to, int first_column) const {
    fetch<kColumns>(tile, to, cache_.values_offset(), first_column);
  }

  // The keys' and then the values'. Those just before the first key were written, and so the values' are finite.
  __device__ __forceinline__ void fetch_peaks(const Tile& tile, const float* to) const {
    const int lane = threadIdx.x % kWarp;
    if (!kHasPeaks<kCache> || lane >= 8 * kWarpPages) return;
    const int row = lane / 8 * kPageTokens + lane % 4 * 4;
    const int key = tile.first_key + row;
    const int count = key + 4 > first_ ? min(max(end_ - key, 0), 4) : 0;
    const std::byte* page = head_in(lane < 8 ? tile.pages[0] : tile.pages[kWarpPages - 1]);
    start_copy(shared_address(to + lane / 4 % 2 * kTileKeys + first_row() + row),
               page + cache_.peaks_offset() + lane % 8 * 16, count * 4);
  }

  // The same for a thread that holds one key: its own peak and its value's.
  __device__ __forceinline__ float2 load_peaks(const Tile& tile) const {
    static_assert(kWarpPages * kPageTokens == kWarp);
    const int lane = threadIdx.x % kWarp;
    if (tile.first_key + lane < first_ || tile.first_key + lane >= end_) return {};
    const std::byte* page = head_in(lane < kPageTokens ? tile.pages[0] : tile.pages[1]);
    const float* peaks = reinterpret_cast<const float*>(page + cache_.peaks_offset()) + lane % kPageTokens;
    return {__ldcg(peaks), __ldcg(peaks + kPageTokens)};
  }

  // Harmless while earlier kernels still write the cache, since all of them see the one L2.
  __device__ __forceinline__ void prefetch(const Tile& tile) const {
#if __CUDA_ARCH__ >= 900
#pragma unroll
    for (int i = 0; i < kWarpPages; ++i) {
      if (threadIdx.x % kWarp != 0 || !has_page(tile, i)) continue;
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(head_in(tile.pages[i])),
                   "r"(cache_.head_bytes()));
    }
#endif
  }

  struct Place {
    int rows_before;  // A multiple of 8.
    int row;
    int cell;
  };

  // Calls body(ordinal, Place, source, wanted) for this thread's 16-byte cells of the rows at `offset` in a head.
  template <int kColumns, typename Body>
  __device__ __forceinline__ void for_each_cell(const Tile& tile, int offset, int first_column,
                                                const Body& body) const {
    constexpr int kCells = Panel<kCache, kColumns>::kCells;
    constexpr int kRowsAtOnce = kWarp / kCells;
    const int cell = threadIdx.x % kCells;
    const int row = threadIdx.x % kWarp / kCells;
    const int in_row = first_column * size_of(kCache) + cell * 16;
    const unsigned keys = in_row < cache_.head_size * int{size_of(kCache)} ? end_ - first_ : 0;
    const unsigned row_bytes = cache_.row_bytes();
#pragma unroll
    for (int page = 0; page < kWarpPages; ++page) {
      const std::byte* from = head_in(tile.pages[page]) + (offset + row * row_bytes + (keys > 0 ? in_row : 0));
#pragma unroll
      for (int rows = 0; rows < kPageTokens; rows += kRowsAtOnce) {
        const int ahead = page * kPageTokens + rows;
        body(ahead / kRowsAtOnce, Place{first_row() + ahead / 8 * 8, row + ahead % 8, cell}, from,
             static_cast<unsigned>(tile.first_key + row - first_ + ahead) < keys);
        from += kRowsAtOnce * row_bytes;
        asm volatile("" : "+l"(from));  // Or every row's offset would be kept in registers between tiles.
      }
    }
  }

 private:
  static __device__ int first_row() { return threadIdx.x / kWarp % kWarps * kWarpPages * kPageTokens; }
  __device__ const std::byte* head_in(unsigned page) const { return head_ + page * cache_.page_stride; }
  __device__ bool has_page(const Tile& tile, int i) const {
    return tile.first_key + (i + 1) * kPageTokens > first_ && tile.first_key + i * kPageTokens < end_;
  }

  template <int kColumns>
  __device__ __forceinline__ void fetch(const Tile& tile, uint32_t to, int offset, int first_column) const {
    using To = Panel<kCache, kColumns>;
    for_each_cell<kColumns>(tile, offset, first_column, [&](int, Place place, const std::byte* from, bool wanted) {
      start_copy_if(to + To::offset(place.row, place.cell) + place.rows_before * To::kPitch, from, wanted);
    });
  }

  const CacheLayout& cache_;
  const int32_t* pages_;
  const std::byte* head_;
  int first_;
  int end_;
};

}  // namespace quire::cuda
