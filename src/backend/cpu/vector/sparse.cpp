#include "backend/cpu/vector/sparse_kernels.h"
#include "backend/cpu/vector/tile.h"
#include "backend/cpu/vector/widen.h"

namespace quire::cpu::QUIRE_TIER {
namespace {

template <DType kType>
void widen_as(const std::byte* from, float scale, int columns, float* to) {
  constexpr auto kBytes = static_cast<ptrdiff_t>(size_of(kType));
  for (ptrdiff_t i = 0; i < columns; i += kLanes) store(to + i, widen<kType>(from + i * kBytes) * scale);
}

void widen_entry(DType type, const std::byte* from, float scale, int columns, float* to) {
  switch (type) {
    case DType::f16:
      return widen_as<DType::f16>(from, scale, columns, to);
    case DType::bf16:
      return widen_as<DType::bf16>(from, scale, columns, to);
    case DType::f8_e4m3:
      return widen_as<DType::f8_e4m3>(from, scale * kE4m3Shortfall, columns, to);
    case DType::i8:
      return widen_as<DType::i8>(from, scale, columns, to);
    default:
      return widen_as<DType::f32>(from, scale, columns, to);
  }
}

template <int kRows>
void multiply_tile(const SmallProduct& product, ptrdiff_t first_row, ptrdiff_t column) {
  Floats sums[kRows][kTileVectors] = {};
  const float* left = product.left + first_row * product.left_stride;
  const float* right = product.right + column;
  for (int i = 0; i < product.depth; ++i, left += product.left_step, right += product.right_stride) {
#pragma GCC unroll 8
    for (ptrdiff_t r = 0; r < kRows; ++r) {
      const Floats factor = splat(left[r * product.left_stride]);
      for (ptrdiff_t v = 0; v < kTileVectors; ++v) sums[r][v] = fma(factor, load(right + v * kLanes), sums[r][v]);
    }
  }
#pragma GCC unroll 8
  for (ptrdiff_t r = 0; r < kRows; ++r) {
    float* out = product.out + (first_row + r) * product.out_stride + column;
    for (ptrdiff_t v = 0; v < kTileVectors; ++v) store(out + v * kLanes, sums[r][v]);
  }
}

void multiply(const SmallProduct& product) {
  constexpr int kRows = kRegisters / 2 / kTileVectors < 8 ? kRegisters / 2 / kTileVectors : 8;
  for (int column = 0; column < product.columns; column += kTile) {
    int row = 0;
    for (; row + kRows <= product.rows; row += kRows) multiply_tile<kRows>(product, row, column);
    for (; row < product.rows; ++row) multiply_tile<1>(product, row, column);
  }
}

void weigh_heads(const float* dots, ptrdiff_t stride, int rows, const float* weights, int columns, float* out) {
  for (int row = 0; row < rows; ++row, dots += stride) {
    out[row] = sum_in_lanes(
        columns, [&](int i, Floats sum) { return fma(load(weights + i), max(Floats{}, load(dots + i)), sum); });
  }
}

// The greatest starts finite, so that a column of no rows can be merged with others.
void weigh_keys(float* scores, int rows, int columns, float scale, float* greatest, float* sums) {
  for (ptrdiff_t column = 0; column < columns; column += kLanes) {
    const auto at = [&](ptrdiff_t row) { return scores + row * columns + column; };
    Floats best = splat(-__FLT_MAX__);
    for (int row = 0; row < rows; ++row) best = max(load(at(row)) * scale, best);
    Floats sum{};
    for (int row = 0; row < rows; ++row) {
      const Floats weight = exp(load(at(row)) * scale - best);
      store(at(row), weight);
      sum += weight;
    }
    store(greatest + column, best);
    store(sums + column, sum);
  }
}

}  // namespace

constinit const SparseKernels kSparseKernels = {widen_entry, multiply, weigh_heads, weigh_keys};

}  // namespace quire::cpu::QUIRE_TIER
