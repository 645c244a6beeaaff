#include "backend/cpu/vector/activations.h"
#include "backend/cpu/vector/kernels.h"

namespace quire::cpu::QUIRE_TIER {
namespace {

void convolve(const float* const* inputs, const float* weights, const float* bias, int taps, Activation activation,
              int width, float* out) {
  for (int i = 0; i < width; i += kLanes) {
    Floats sum = bias != nullptr ? load(bias + i, width - i) : Floats{};
    for (ptrdiff_t tap = 0; tap < taps; ++tap) {
      sum = fma(load(inputs[tap] + i, width - i), load(weights + tap * kConvolutionChannels + i), sum);
    }
    store(out + i, activation == Activation::silu ? silu(sum) : sum, width - i);
  }
}

void decays(const float* in, const float* bias, float rate, float floor, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats x = load(in + i, count - i) + load(bias + i, count - i);
    store(out + i, exp(floor < 0 ? floor * sigmoid(rate * x) : -rate * softplus(x)), count - i);
  }
}

// A column of the state is independent of the others, and each of its sums takes the rows in order. `last_lanes` is
// how much of each vector is in use.
template <int kVectors>
[[gnu::always_inline]] inline void delta_columns(const DeltaTurn& turn, ptrdiff_t first, int last_lanes) {
  Floats changes[kVectors] = {};
  for (ptrdiff_t i = 0; i < turn.key_size; ++i) {
    const float* row = turn.state + i * turn.value_size + first;
    const Floats key = splat(turn.key[i] * turn.decays[i]);
    for (ptrdiff_t v = 0; v < kVectors; ++v) changes[v] = fma(key, load(row + v * kLanes, last_lanes), changes[v]);
  }
  for (ptrdiff_t v = 0; v < kVectors; ++v) {
    changes[v] = (load(turn.value + first + v * kLanes, last_lanes) - changes[v]) * turn.beta;
  }
  Floats outs[kVectors] = {};
  for (ptrdiff_t i = 0; i < turn.key_size; ++i) {
    float* row = turn.state + i * turn.value_size + first;
    const Floats key = splat(turn.key[i]);
    const Floats query = splat(turn.query[i]);
    const Floats decay = splat(turn.decays[i]);
    for (ptrdiff_t v = 0; v < kVectors; ++v) {
      const Floats updated = fma(key, changes[v], load(row + v * kLanes, last_lanes) * decay);
      store(row + v * kLanes, updated, last_lanes);
      outs[v] = fma(query, updated, outs[v]);
    }
  }
  for (ptrdiff_t v = 0; v < kVectors; ++v) store(turn.out + first + v * kLanes, outs[v], last_lanes);
}

void delta(const DeltaTurn& turn) {
  constexpr int kVectors = kRegisters / 4;
  int first = 0;
  for (; first + kVectors * kLanes <= turn.value_size; first += kVectors * kLanes) {
    delta_columns<kVectors>(turn, first, kLanes);
  }
  for (; first < turn.value_size; first += kLanes) delta_columns<1>(turn, first, turn.value_size - first);
}

// `last_lanes` is how much of each vector is in use.
template <int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_chunk_tile(const ChunkProduct& product, ptrdiff_t row, ptrdiff_t column,
                                                       int last_lanes) {
  float* out = product.out + row * product.out_stride + column;
  Floats sums[kRows][kVectors] = {};
  for (ptrdiff_t r = 0; product.adds && r < kRows; ++r) {
    for (ptrdiff_t v = 0; v < kVectors; ++v) {
      sums[r][v] = product.kept * load(out + r * product.out_stride + v * kLanes, last_lanes);
    }
  }
  for (ptrdiff_t k = 0; k < product.depth; ++k) {
    const float* right = product.right.first + k * product.right.stride + column;
    for (ptrdiff_t r = 0; r < kRows; ++r) {
      const Floats left = splat(product.left.first[(row + r) * product.left.stride + k]);
      for (ptrdiff_t v = 0; v < kVectors; ++v) sums[r][v] = fma(left, load(right + v * kLanes, last_lanes), sums[r][v]);
    }
  }
  for (ptrdiff_t r = 0; r < kRows; ++r) {
    for (ptrdiff_t v = 0; v < kVectors; ++v) store(out + r * product.out_stride + v * kLanes, sums[r][v], last_lanes);
  }
}

template <int kRows, int kVectors>
void multiply_chunk_rows(const ChunkProduct& product, int row) {
  int column = 0;
  for (; column + kVectors * kLanes <= product.width; column += kVectors * kLanes) {
    multiply_chunk_tile<kRows, kVectors>(product, row, column, kLanes);
  }
  for (; column + kLanes <= product.width; column += kLanes)
    multiply_chunk_tile<kRows, 1>(product, row, column, kLanes);
  if (column < product.width) multiply_chunk_tile<kRows, 1>(product, row, column, product.width - column);
}

void multiply_chunk(const ChunkProduct& product) {
  int row = 0;
  for (; row + 4 <= product.rows; row += 4) multiply_chunk_rows<4, kRegisters / 8>(product, row);
  for (; row < product.rows; ++row) multiply_chunk_rows<1, 4>(product, row);
}

}  // namespace

constinit const RecurrentKernels kRecurrentKernels = {kRowKernels, convolve, decays, delta, multiply_chunk};

}  // namespace quire::cpu::QUIRE_TIER
