#include "backend/cpu/vector/activations.h"
#include "backend/cpu/vector/kernels.h"
#include "backend/cpu/vector/tile.h"
#include "backend/cpu/vector/widen.h"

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
constexpr int most(int a, int b) { return a > b ? a : b; }

// One KV head's tiles in a segment.
struct Segment {
  int head_size = 0;
  int padded_size = 0;
  int first_page = 0;  // No row sees those before.
  int pages = 0;
  const std::byte* keys[kSegmentPages + 1];
  const std::byte* values[kSegmentPages];
  const std::byte* next_keys[kSegmentPages];  // In the next segment. Pages lie too far apart for the CPU to guess.

  const float* scales[kSegmentPages];  // Null unless the cache has them.
  float scale_factor = 1;
};

// One head's part of Attention::distance_bias, as one token sees a segment.
struct DistanceBias {
  const float* numbers = nullptr;
  int last = 0;
  int first_key = 0;  // The index in `numbers` of the segment's first key, which may lie past either end.

  Floats from(int key) const {
    const int index = first_key + key;
    if (index >= 0 && index + kLanes - 1 <= last) return load(numbers + index);
    if (index >= last || index + kLanes <= 0) return splat(numbers[index > 0 ? last : 0]);
    Floats lanes{};
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = numbers[least(most(index + lane, 0), last)];
    return lanes;
  }
};

struct Rows {
  const float* queries[kTileRows];
  int firsts[kTileRows];  // Each sees the segment's keys from its first to its end. Both ascend.
  int ends[kTileRows];
  float* scores;  // [rows][kSegment]; then the weights.
  float* partial;
  DistanceBias biases[kTileRows];
};

ptrdiff_t partial_stride(int padded_size) { return padded_size + kTile; }

template <DType kType, int kRows>
struct Accumulators {
  Floats sums[kRows][kTileVectors] = {};

  // Adds factor(r) times a tile's row to each row r from `first_row` to `end_row`.
  template <typename Factor>
  [[gnu::always_inline]] void add(const std::byte* tile_row, const Factor& factor, int first_row = 0,
                                  int end_row = kRows) {
    Floats columns[kTileVectors];
    for (int v = 0; v < kTileVectors; ++v) columns[v] = widen<kType>(tile_row + v * kRowBytes<kType> / kTileVectors);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      if (r < first_row || r >= end_row) continue;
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
  for (ptrdiff_t page = rows.firsts[0] / kTile; page * kTile < rows.ends[kRows - 1]; ++page) {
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
void weigh(const QueryBlock& block, const Segment& segment, const DistanceBias& bias, int first, int end, float* scores,
           float* summary) {
  const bool scaled = segment.scales[0] != nullptr;
  const auto scales_at = [&](int i, int offset) {
    return load(segment.scales[i / kTile] + offset + i % kTile) * segment.scale_factor;
  };
  Floats greatest = splat(-kInfinity);
  const int start = first / kTile * kTile;
  for (int i = start; i < (end + kTile - 1) / kTile * kTile; i += kLanes) {
    Floats score = load(scores + i) * block.scale;
    if (scaled) score *= scales_at(i, 0);
    if (bias.numbers != nullptr) score += bias.from(i);
    score = soft_cap(score, block.soft_cap);
    if (i < first) score = later_lanes(first - i, score, -kInfinity);
    if (i + kLanes > end) score = first_lanes(end - i, score, -kInfinity);
    store(scores + i, score);
    greatest = max(score, greatest);
  }
  const float best = greatest_lane(greatest);
  summary[0] = best;
  summary[1] = sum_in_lanes(end - start, [&](int offset, Floats sum) {
    const int i = start + offset;
    const Floats weight = exp(load(scores + i) - best);
    store(scores + i, scaled ? weight * scales_at(i, kTile) : weight);
    return sum + weight;
  });
}

// No row touches a value that it does not see, since an unwritten one may be NaN.
template <DType kType, int kRows, bool kPrefetch>
[[gnu::noinline]] void gather(const Segment& segment, const Rows& rows) {
  // Every row sees the whole of these pages.
  const int first_whole = (rows.firsts[kRows - 1] + kTile - 1) / kTile;
  const int end_whole = most(first_whole, rows.ends[0] / kTile);
  const int end = rows.ends[kRows - 1];
  for (ptrdiff_t column = 0; column < segment.padded_size; column += kTile) {
    Accumulators<kType, kRows> out;
    const auto add_ragged = [&](int first_key, int end_key) __attribute__((always_inline)) {
      for (int key = first_key, first_row = 0, end_row = 0; key < end_key; ++key) {
        while (rows.ends[first_row] <= key) ++first_row;
        while (end_row < kRows && rows.firsts[end_row] <= key) ++end_row;
        const auto weight = [&](ptrdiff_t r) { return rows.scores[r * kSegment + key]; };
        out.add(segment.values[key / kTile] + (column + key % kTile) * kRowBytes<kType>, weight, first_row, end_row);
      }
    };
    add_ragged(rows.firsts[0], least(first_whole * kTile, end));
    for (ptrdiff_t page = first_whole; page < end_whole; ++page) {
      const float* weights = rows.scores + page * kTile;
#pragma GCC unroll 2
      for (ptrdiff_t slot = 0; slot < kTile; ++slot) {
        const ptrdiff_t offset = (column + slot) * kRowBytes<kType>;
        if constexpr (kPrefetch) __builtin_prefetch(segment.next_keys[page] + offset, 0, 2);
        out.add(segment.values[page] + offset, [&](ptrdiff_t r) { return weights[r * kSegment + slot]; });
      }
    }
    add_ragged(end_whole * kTile, end);
    out.store_rows(rows.partial + column, partial_stride(segment.padded_size));
  }
}

template <DType kType, bool kPrefetch, int kRows = kTileRows>
void attend_rows(const QueryBlock& block, const Segment& segment, const Rows& rows, int count) {
  if constexpr (kRows > 1) {
    if (count < kRows) return attend_rows<kType, kPrefetch, kRows - 1>(block, segment, rows, count);
  }
  score<kType, kRows, kPrefetch>(segment, rows);
  for (ptrdiff_t r = 0; r < kRows; ++r) {
    float* summary = rows.partial + r * partial_stride(segment.padded_size) + segment.padded_size;
    weigh(block, segment, rows.biases[r], rows.firsts[r], rows.ends[r], rows.scores + r * kSegment, summary);
  }
  gather<kType, kRows, kPrefetch>(segment, rows);
}

int first_key_of(const QueryBlock& block, int token) {
  return block.layout->retention.first_visible(block.first_position + token);
}

int first_row_in(const QueryBlock& block, int segment) {
  return most(0, segment * kSegment - block.first_position - block.ahead) * block.group;
}

int end_row_in(const QueryBlock& block, int segment) {
  int tokens = block.tokens;
  while (first_key_of(block, tokens - 1) >= (segment + 1) * kSegment) --tokens;
  return tokens * block.group;
}

template <DType kType, bool kPrefetch>
void attend_block(const QueryBlock& block, int index, const Segment& segment, float* scores, float* partial) {
  const int end = end_row_in(block, index);
  for (int first = first_row_in(block, index); first < end;) {
    // Eight rows make two tiles of four, since a thin tile cannot hide the latency of its FMAs.
    const int count = end - first <= kTileRows ? end - first : least(kTileRows, (end - first + 1) / 2);
    Rows rows{.scores = scores, .partial = partial + first * partial_stride(segment.padded_size)};
    for (int r = 0; r < count; ++r) {
      const int token = (first + r) / block.group;
      const ptrdiff_t head = (first + r) % block.group;
      rows.queries[r] = block.query + static_cast<size_t>(token) * block.query_stride + head * segment.head_size;
      const int end_key = least(block.end_key, block.first_position + token + 1 + block.ahead);
      rows.firsts[r] = most(0, first_key_of(block, token) - index * kSegment);
      rows.ends[r] = least(kSegment, end_key - index * kSegment);
      if (block.distance_bias != nullptr) {
        rows.biases[r] = {block.distance_bias + head * (2 * block.reach + 1), 2 * block.reach,
                          block.reach + index * kSegment - block.first_position - token};
      }
    }
    attend_rows<kType, kPrefetch>(block, segment, rows, count);
    first += count;
  }
}

Segment find_segment(const QueryBlock& block, int index) {
  const CacheLayout& layout = *block.layout;
  const int last_page = (block.end_key - 1) / kTile;
  const int first_page = index * kSegmentPages;
  const auto head_in = [&](int page) {
    const int seen = least(most(first_page + page, block.first_key / kTile), last_page);
    return block.head + static_cast<size_t>(block.pages[seen]) * layout.page_bytes;
  };
  Segment segment{.head_size = layout.head_size,
                  .padded_size = layout.padded_size,
                  .first_page = most(0, block.first_key / kTile - first_page),
                  .pages = least(kSegmentPages, last_page + 1 - first_page),
                  .scale_factor = layout.type == DType::f8_e4m3 ? kE4m3Shortfall : 1.0F};
  for (int page = 0; page < segment.pages; ++page) {
    const std::byte* head = head_in(page);
    segment.keys[page] = head;
    segment.values[page] = layout.is_latent ? head : head + layout.values_offset;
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

// Makes a latent cache's tile of values from its widened keys, and returns the end of it.
float* transpose_latent(const CacheLayout& layout, const std::byte* keys, const std::byte*& values, float* to) {
  const float* from = reinterpret_cast<const float*>(keys) + ptrdiff_t{layout.head_size - layout.value_size} * kTile;
  for (int column = 0; column < layout.padded_size; ++column) {
    float* lane = to + (column / kTile * kTile * kTile + column % kTile);
    for (int slot = 0; slot < kTile; ++slot)
      lane[slot * ptrdiff_t{kTile}] = column < layout.value_size ? from[column * kTile + slot] : 0;
  }
  values = reinterpret_cast<const std::byte*>(to);
  return to + ptrdiff_t{layout.padded_size} * kTile;
}

template <DType kType>
void attend_as(const QueryBlock& block, int index, float* workspace, float* partial) {
  Segment segment = find_segment(block, index);
  if (block.tokens * block.group <= kWidenOnceRows && !block.layout->is_latent) {
    return attend_block<kType, true>(block, index, segment, workspace, partial);
  }
  // An fp32 cache is copied too: pages lie a large power of two apart, and so evict each other.
  float* copy = workspace + ptrdiff_t{kMaxTileRows} * kSegment;
  for (int page = segment.first_page; page < segment.pages; ++page) {
    copy = widen_tile<kType>(segment.keys[page], segment.head_size, segment.values[page], copy);
    copy = block.layout->is_latent
               ? transpose_latent(*block.layout, segment.keys[page], segment.values[page], copy)
               : widen_tile<kType>(segment.values[page], segment.padded_size, segment.keys[page + 1], copy);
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

// A sink is one more score, whose weight is 1 while it is the greatest.
void start(const QueryBlock& block, float* total) {
  const int size = block.layout->padded_size;
  for (int row = 0; row < block.tokens * block.group; ++row, total += partial_stride(size)) {
    for (int i = 0; i < size; i += kLanes) store(total + i, Floats{});
    total[size] = block.sinks != nullptr ? block.sinks[row % block.group] : -kInfinity;
    total[size + 1] = block.sinks != nullptr ? 1 : 0;
  }
}

void merge(const QueryBlock& block, int segment, const float* partial, float* total) {
  const int size = block.layout->padded_size;
  for (int row = first_row_in(block, segment), end = end_row_in(block, segment); row < end; ++row) {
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
  const int size = block.layout->value_size;
  for (int token = 0; token < block.tokens; ++token) {
    float* out = block.out + static_cast<size_t>(token) * block.out_stride;
    for (int head = 0; head < block.group; ++head, out += size, total += partial_stride(block.layout->padded_size)) {
      const float weight = total[block.layout->padded_size + 1];
      for (int i = 0; i < size; i += kLanes) store(out + i, load(total + i) / weight, size - i);
    }
  }
}

}  // namespace

constinit const AttentionKernels kAttentionKernels = {start, attend, merge, finish};

}  // namespace quire::cpu::QUIRE_TIER
