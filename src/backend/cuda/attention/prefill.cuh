#pragma once

#include "backend/cuda/attention/tile.cuh"

// What the prefill kernels share. A row is one query head of one token. A block takes 128 rows that share a KV head,
// and each of its warps keeps 16.
namespace quire::cuda {

inline constexpr int kWarpRows = 16;
inline constexpr int kRowWarps = kPrefillRun / kWarpRows;

class RowBlock {
 public:
  // An item has a block for each query head, though a short one leaves some empty. The costliest come first.
  __device__ __forceinline__ RowBlock(const AttentionArguments& op, const BatchTokens& batch, const PrefillItem* items,
                                      unsigned index)
      : op_(op),
        item_(items[index / op.heads]),
        sequence_(batch.sequences[item_.sequence]),
        kv_head_(index % op.heads % op.cache.kv_heads),
        first_row_((op.group - 1 - index % op.heads / op.cache.kv_heads) * kPrefillRun),
        per_group_(1.0F / op.group) {}

  __device__ int rows() const { return min(kPrefillRun, item_.rows * op_.group - first_row_); }
  __device__ int head(int row) const { return kv_head_ * op_.group + first_row_ + row - token(row) * op_.group; }
  __device__ int first_key(int row) const { return op_.cache.retention.first_visible(position(row)); }
  __device__ int keys_end(int row) const { return op_.keys_end(sequence_, position(row)); }
  __device__ int first_tile() const { return first_key(0) / kTileKeys; }
  __device__ int tiles_end() const { return (keys_end(rows() - 1) - 1) / kTileKeys + 1; }

  __device__ uint16_t* row_in(const Matrix& matrix, int row) const {
    const int size = op_.cache.head_size;
    return head_in(op_, matrix, item_.first_row, kv_head_ * op_.group) +
           (token(row) * (matrix.stride - op_.group * size) + (first_row_ + row) * size);
  }

  template <DType kCache, int kWarps>
  __device__ __forceinline__ TileSource<kCache, kWarps> source(const BatchTokens& batch) const {
    return {op_.cache, batch.pages + sequence_.page_table(op_.cache.group), kv_head_, first_key(0),
            keys_end(rows() - 1)};
  }

 private:
  __device__ int token(int row) const { return __float2int_rz((first_row_ + row + 0.5F) * per_group_); }
  __device__ int position(int row) const { return item_.first_position + token(row); }

  const AttentionArguments& op_;
  PrefillItem item_;
  const BatchSequence& sequence_;
  int kv_head_;
  int first_row_;
  float per_group_;
};

// A warp's running results. Each lane has a part of two rows.
template <DType kCache, int kColumns>
class WarpRows {
 public:
  __device__ __forceinline__ WarpRows(const AttentionArguments& op, const RowBlock& block) : op_(op) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      first_key_[half] = block.first_key(row(half));
      keys_end_[half] = block.keys_end(row(half));
    }
  }

  static __device__ int row(int half) {
    return threadIdx.x / kWarp % kRowWarps * kWarpRows + threadIdx.x % kWarp / 4 + 8 * half;
  }

  // Turns a tile's scores into mma's left operands. `peaks` are the keys' and then the values'.
  __device__ __forceinline__ void weigh(int tile, Quarter<kCache> (&scores)[4], const float* peaks,
                                        uint4 (&weights)[kTileSteps]) {
    const auto for_each = [&](auto body) {
#pragma unroll
      for (int i = 0; i < 8; ++i) body(scores[i / 2], i / 2 * kQuarterKeys, i % 2);
    };
    const int first = tile * kTileKeys;
    for_each([&](auto& quarter, int key, int half) { quarter.scale(half, quarter.load_peaks(peaks + key)); });
    if (op_.soft_cap > 0) for_each([&](auto& quarter, int, int half) { quarter.cap(half, op_); });
    if (__any_sync(kAllLanes, first_key_[1] > first || keys_end_[0] < first + kTileKeys)) {
      for_each([&](auto& quarter, int key, int half) {
        quarter.keep_only(half, first_key_[half] - first - key, keys_end_[half] - first - key);
      });
    }
    const float factor = score_factor<kCache>(op_);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto of_each = [&](auto find) {
        return float4{find(scores[0]), find(scores[1]), find(scores[2]), find(scores[3])};
      };
      const float greatest = tile_greatest(of_each([&](auto& quarter) { return quarter.greatest(half); }), factor);
      const float sum = tile_sum(of_each([&](auto& quarter) { return quarter.weigh(half, factor, greatest); }));
      folds_[half] = Fold(totals_[half], {greatest, sum});
    }
    for_each(
        [&](auto& quarter, int key, int half) { quarter.scale(half, quarter.load_peaks(peaks + kTileKeys + key)); });
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      weights[step] = operand_of(scores[step / 2].operand(0, step % 2), scores[step / 2].operand(1, step % 2));
    }
  }

  // Takes in the latest tile's products for the `pair`th of this lane's pairs of columns.
  __device__ __forceinline__ void fold(int pair, const float (&products)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums_[pair][i] = folds_[i / 2](sums_[pair][i], products[i]);
  }

  // Calls take(column, two results) for this lane's part of a row.
  template <typename Take>
  __device__ __forceinline__ void finish(const RowBlock& block, int half, const Take& take) const {
    const Finish finish(op_, block.head(row(half)), totals_[half]);
#pragma unroll
    for (int pair = 0; pair < kColumns / 8; ++pair) {
      take(pair / 2 * 16 + pair_column<kCache>(pair % 2), finish(sums_[pair][2 * half], sums_[pair][2 * half + 1]));
    }
  }

 private:
  const AttentionArguments& op_;
  int first_key_[2];
  int keys_end_[2];
  Normaliser totals_[2];
  Fold folds_[2];
  float sums_[kColumns / 8][4] = {};
};

}  // namespace quire::cuda
