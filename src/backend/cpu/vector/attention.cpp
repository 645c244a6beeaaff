#include "backend/cpu/vector/tile.h"
#include "backend/cpu/vector/widen.h"
#include "backend/cpu/vector_kernels.h"

// A row's arithmetic in one segment is the same however rows are grouped and wherever the tiles are read from: a score
// is one chain of FMAs over the head's elements, and an output one chain over the keys that the row sees.
namespace quire::cpu::QUIRE_TIER {
namespace {

constexpr int kSegmentPages = kSegment / kTile;

// As many rows as leave registers for the operands.
constexpr int kTileRows = kLanes == kTile ? kMaxTileRows : kRegisters * 3 / 4 / kTileVectors;

// A block with more rows than this widens a segment once, rather than in every product.
constexpr int kWidenOnceRows = 2 * kTileRows;

template <DType kType>
constexpr ptrdiff_t kRowBytes = kTile * size_of(kType);

constexpr int least(int a, int b) { return a < b ? a : b; }

// One KV head's tiles in a segment.
struct Segment {
  int head_size = 0;
  int padded_size = 0;
  int pages = 0;
  const std::byte* keys[kSegmentPages + 1];
  const std::byte* values[kSegmentPages];
  const std::byte* next_keys[kSegmentPages];  // In the next segment. Pages lie too far apart for the CPU to guess.

  const float* scales[kSegmentPages];  // Null unless the cache has them.
  float scale_factor = 1;
};

struct Rows {
  const float* queries[kTileRows];
  int counts[kTileRows];  // How many of the segment's keys each sees. They ascend.
  float* scores;          // [rows][kSegment]; then the weights.
  float* partial;
};

ptrdiff_t partial_stride(int padded_size) { return padded_size + kTile; }

template <DType kType, int kRows>
struct Accumulators {
  Floats sums[kRows][kTileVectors] = {};

  // Adds factor(r) times a tile's row to each row r from `first_row`.
  template <typename Factor>
  [[gnu::always_inline]] void add(const std::byte* tile_row, const Factor& factor, int first_row = 0) {
    Floats columns[kTileVectors];
    for (int v = 0; v < kTileVectors; ++v) columns[v] = widen<kType>(tile_row + v * kRowBytes<kType> / kTileVectors);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      if (r < first_row) continue;
      const Floats broadcast = splat(factor(r));
      for (int v = 0; v < kTileVectors; ++v) sums[r][v] = fma(broadcast, columns[v], sums[r][v]);
    }
  }

  [[gnu::always_inline]] void store_rows(float* to, ptrdiff_t stride) const {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      for (ptrdiff_t v = 0; v < kTileVectors; ++v) store(to + r * stride + v * kLanes, sums[r][v]);
    }
  }
};

template <DType kType, int kRows, bool kPrefetch>
[[gnu::noinline]] void score(const Segment& segment, const Rows& rows) {
  for (ptrdiff_t page = 0; page * kTile < rows.counts[kRows - 1]; ++page) {
    Accumulators<kType, kRows> scores;
#pragma GCC unroll 2
    for (ptrdiff_t i = 0; i < segment.head_size; ++i) {
      if constexpr (kPrefetch) {
        __builtin_prefetch(segment.keys[page + 1] + i * kRowBytes<kType>);
        __builtin_prefetch(segment.values[page] + i * kRowBytes<kType>, 0, 2);
      }
      scores.add(segment.keys[page] + i * kRowBytes<kType>, [&](int r) { return rows.queries[r][i]; });
    }
    scores.store_rows(rows.scores + page * kTile, kSegment);
  }
}

// Turns a row's scores into weights, and writes the greatest score and the weights' sum to `summary`.
void weigh(const Segment& segment, float scale, int count, float* scores, float* summary) {
  const bool scaled = segment.scales[0] != nullptr;
  const auto scales_at = [&](int i, int offset) {
    return load(segment.scales[i / kTile] + offset + i % kTile) * segment.scale_factor;
  };
  Floats greatest = splat(-kInfinity);
  for (int i = 0; i < (count + kTile - 1) / kTile * kTile; i += kLanes) {
    Floats score = load(scores + i) * scale;
    if (scaled) score *= scales_at(i, 0);
    if (i + kLanes > count) score = first_lanes(count - i, score, -kInfinity);
    store(scores + i, score);
    greatest = max(score, greatest);
  }
  const float best = greatest_lane(greatest);
  summary[0] = best;
  summary[1] = sum_in_lanes(count, [&](int i, Floats sum) {
    const Floats weight = exp(load(scores + i) - best);
    store(scores + i, scaled ? weight * scales_at(i, kTile) : weight);
    return sum + weight;
  });
}

// No row touches a value that it does not see, since an unwritten one may be NaN.
template <DType kType, int kRows, bool kPrefetch>
[[gnu::noinline]] void gather(const Segment& segment, const Rows& rows) {
  const int whole_pages = rows.counts[0] / kTile;
  for (ptrdiff_t column = 0; column < segment.padded_size; column += kTile) {
    Accumulators<kType, kRows> out;
    for (ptrdiff_t page = 0; page < whole_pages; ++page) {
      const float* weights = rows.scores + page * kTile;
#pragma GCC unroll 2
      for (ptrdiff_t slot = 0; slot < kTile; ++slot) {
        const ptrdiff_t offset = (column + slot) * kRowBytes<kType>;
        if constexpr (kPrefetch) __builtin_prefetch(segment.next_keys[page] + offset, 0, 2);
        out.add(segment.values[page] + offset, [&](ptrdiff_t r) { return weights[r * kSegment + slot]; });
      }
    }
    for (int key = whole_pages * kTile, first_row = 0; key < rows.counts[kRows - 1]; ++key) {
      while (rows.counts[first_row] <= key) ++first_row;
      const auto weight = [&](ptrdiff_t r) { return rows.scores[r * kSegment + key]; };
      out.add(segment.values[key / kTile] + (column + key % kTile) * kRowBytes<kType>, weight, first_row);
    }
    out.store_rows(rows.partial + column, partial_stride(segment.padded_size));
  }
}

template <DType kType, bool kPrefetch, int kRows = kTileRows>
void attend_rows(const Segment& segment, float scale, const Rows& rows, int count) {
  if constexpr (kRows > 1) {
    if (count < kRows) return attend_rows<kType, kPrefetch, kRows - 1>(segment, scale, rows, count);
  }
  score<kType, kRows, kPrefetch>(segment, rows);
  for (ptrdiff_t r = 0; r < kRows; ++r) {
    float* summary = rows.partial + r * partial_stride(segment.padded_size) + segment.padded_size;
    weigh(segment, scale, rows.counts[r], rows.scores + r * kSegment, summary);
  }
  gather<kType, kRows, kPrefetch>(segment, rows);
}

int first_row_in(const QueryBlock& block, int segment) {
  const int earlier_tokens = segment * kSegment - block.first_position;
  return earlier_tokens > 0 ? earlier_tokens * block.group : 0;
}

template <DType kType, bool kPrefetch>
void attend_block(const QueryBlock& block, int index, const Segment& segment, float* scores, float* partial) {
  const int end = block.tokens * block.group;
  for (int first = first_row_in(block, index); first < end;) {
    // Eight rows make two tiles of four, since a thin tile cannot hide the latency of its FMAs.
    const int count = end - first <= kTileRows ? end - first : least(kTileRows, (end - first + 1) / 2);
    Rows rows{.scores = scores, .partial = partial + first * partial_stride(segment.padded_size)};
    for (int r = 0; r < count; ++r) {
      const int token = (first + r) / block.group;
      const ptrdiff_t head = (first + r) % block.group;
      rows.queries[r] = block.query + static_cast<size_t>(token) * block.query_stride + head * segment.head_size;
      rows.counts[r] = least(kSegment, block.first_position + token + 1 - index * kSegment);
    }
    attend_rows<kType, kPrefetch>(segment, block.scale, rows, count);
    first += count;
  }
}

Segment find_segment(const QueryBlock& block, int index) {
  const CacheLayout& layout = *block.layout;
  const int last_page = (block.first_position + block.tokens - 1) / kTile;
  const int first_page = index * kSegmentPages;
  const auto head_in = [&](int page) {
    return block.head + static_cast<size_t>(block.pages[least(first_page + page, last_page)]) * layout.page_bytes;
  };
  Segment segment{.head_size = layout.head_size,
                  .padded_size = layout.padded_size,
                  .pages = least(kSegmentPages, last_page + 1 - first_page),
                  .scale_factor = layout.type == DType::f8_e4m3 ? kE4m3Shortfall : 1.0F};
  for (int page = 0; page < segment.pages; ++page) {
    const std::byte* head = head_in(page);
    segment.keys[page] = head;
    segment.values[page] = head + layout.values_offset;
    segment.next_keys[page] = head_in(page + kSegmentPages);
    if (layout.head_bytes > layout.scales_offset) {
      segment.scales[page] = reinterpret_cast<const float*>(head + layout.scales_offset);
      __builtin_prefetch(segment.scales[page]);
      __builtin_prefetch(segment.scales[page] + kTile);
    }
  }
  segment.keys[segment.pages] = head_in(segment.pages);
  return segment;
}

// Moves `tile` to fp32 at `to`, and returns the end of the copy.
template <DType kType>
float* widen_tile(const std::byte*& tile, int rows, const std::byte* upcoming, float* to) {
  for (ptrdiff_t i = 0; i < ptrdiff_t{rows} * kTileVectors; ++i) {
    const ptrdiff_t offset = i * (kRowBytes<kType> / kTileVectors);
    __builtin_prefetch(upcoming + offset);
    store(to + i * kLanes, widen<kType>(tile + offset));
  }
  tile = reinterpret_cast<const std::byte*>(to);
  return to + ptrdiff_t{rows} * kTile;
}

template <DType kType>
void attend_as(const QueryBlock& block, int index, float* workspace, float* partial) {
  Segment segment = find_segment(block, index);
  if (block.tokens * block.group <= kWidenOnceRows) {
    return attend_block<kType, true>(block, index, segment, workspace, partial);
  }
  // An fp32 cache is copied too: pages lie a large power of two apart, and so evict each other.
  float* copy = workspace + ptrdiff_t{kMaxTileRows} * kSegment;
  for (int page = 0; page < segment.pages; ++page) {
    copy = widen_tile<kType>(segment.keys[page], segment.head_size, segment.values[page], copy);
    copy = widen_tile<kType>(segment.values[page], segment.padded_size, segment.keys[page + 1], copy);
  }
  attend_block<DType::f32, false>(block, index, segment, workspace, partial);
}

void attend(const QueryBlock& block, int segment, float* workspace, float* partial) {
  switch (block.layout->type) {
    case DType::f16:
      return attend_as<DType::f16>(block, segment, workspace, partial);
    case DType::bf16:
      return attend_as<DType::bf16>(block, segment, workspace, partial);
    case DType::f8_e4m3:
      return attend_as<DType::f8_e4m3>(block, segment, workspace, partial);
    case DType::i8:
      return attend_as<DType::i8>(block, segment, workspace, partial);
    default:
      return attend_as<DType::f32>(block, segment, workspace, partial);
  }
}

void merge(const QueryBlock& block, int segment, const float* partial, float* total) {
  const int size = block.layout->padded_size;
  for (int row = first_row_in(block, segment); row < block.tokens * block.group; ++row) {
    const float* from = partial + row * partial_stride(size);
    float* to = total + row * partial_stride(size);
    const float best = from[size] > to[size] ? from[size] : to[size];
    const Floats added = exp(splat(from[size] - best));
    const Floats kept = exp(splat(to[size] - best));
    for (int i = 0; i < size; i += kLanes) store(to + i, fma(load(from + i), added, load(to + i) * kept));
    to[size] = best;
    to[size + 1] = __builtin_fmaf(from[size + 1], added[0], to[size + 1] * kept[0]);
  }
}

void finish(const QueryBlock& block, const float* total) {
  const int size = block.layout->head_size;
  for (int token = 0; token < block.tokens; ++token) {
    float* out = block.out + static_cast<size_t>(token) * block.out_stride;
    for (int head = 0; head < block.group; ++head, out += size, total += partial_stride(block.layout->padded_size)) {
      const float weight = total[block.layout->padded_size + 1];
      for (int i = 0; i < size; i += kLanes) store(out + i, load(total + i) / weight, size - i);
    }
  }
}

}  // namespace

constinit const AttentionKernels kAttentionKernels = {attend, merge, finish};

}  // namespace quire::cpu::QUIRE_TIER
