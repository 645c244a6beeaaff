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

}  // namespace

constinit const RecurrentKernels kRecurrentKernels = {kRowKernels, convolve, decays, delta};

}  // namespace quire::cpu::QUIRE_TIER
