#include "backend/cpu/vector/activations.h"
#include "backend/cpu/vector/kernels.h"
#include "backend/cpu/vector/tile.h"

namespace quire::cpu::QUIRE_TIER {
namespace {

void normalise(const NormRow& norm, const float* in, float* out) {
  const int width = norm.width;
  const auto add = [&](int i, Floats sum) { return sum + load(in + i, width - i); };
  const float mean = norm.kind == NormKind::layer ? sum_in_lanes(width, add) / static_cast<float>(width) : 0.0F;
  const float squares = sum_in_lanes(width, [&](int i, Floats sum) {
    const Floats centred = first_lanes(width - i, load(in + i, width - i) - mean, 0);
    return fma(centred, centred, sum);
  });
  const float inverse = 1.0F / __builtin_sqrtf(squares / static_cast<float>(width) + norm.epsilon);
  for (int i = 0; i < width; i += kLanes) {
    Floats value = (load(in + i, width - i) - mean) * inverse;
    if (norm.weight != nullptr) value *= load(norm.weight + i, width - i);
    if (norm.bias != nullptr) value += load(norm.bias + i, width - i);
    store(out + i, value, width - i);
  }
}

void gate(Activation activation, const float* gate, const float* up, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) {
    const Floats value = activate(activation, load(gate + i, width - i));
    store(out + i, up != nullptr ? value * load(up + i, width - i) : value, width - i);
  }
}

Floats limited_product(const GateLimit& limit, Floats gate, Floats up) {
  if (limit.kind == Limiting::soft) return soft_cap(gate, limit.gate) * sigmoid(gate) * soft_cap(up, limit.up);
  const Floats bound = splat(limit.gate);
  up = max(-bound, min(bound, up));
  if (limit.kind == Limiting::after) return min(bound, silu(gate)) * up;
  gate = min(bound, gate);
  return limit.kind == Limiting::before ? silu(gate) * up : gate * sigmoid(1.702F * gate) * (up + 1.0F);
}

void limited_gate(const GateLimit& limit, const float* gate, const float* up, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) {
    store(out + i, limited_product(limit, load(gate + i, width - i), load(up + i, width - i)), width - i);
  }
}

void scale(const float* in, float factor, float cap, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) store(out + i, soft_cap(load(in + i, width - i) * factor, cap), width - i);
}

void add_scaled(const float* in, float factor, int width, float* sum) {
  for (int i = 0; i < width; i += kLanes) {
    store(sum + i, fma(load(in + i, width - i), splat(factor), load(sum + i, width - i)), width - i);
  }
}

float dot(const float* left, const float* right, int width) {
  return sum_in_lanes(
      width, [&](int i, Floats sum) { return fma(load(left + i, width - i), load(right + i, width - i), sum); });
}

// Lanes past `count` are -infinity.
Floats load_logits(const float* logits, int count) {
  return count >= kLanes ? load(logits) : first_lanes(count, load(logits, count), -kInfinity);
}

float greatest(const float* logits, int count) {
  Floats best = splat(-kInfinity);
  for (int i = 0; i < count; i += kLanes) best = max(load_logits(logits + i, count - i), best);
  return greatest_lane(best) + 0.0F;  // Which of two zeros won depends on the lanes, so the sign is dropped.
}

bool all_finite(const float* logits, int count) {
  constexpr uint32_t kExponent = 0x7F800000;
  Ints seen{};
  for (int i = 0; i < count; i += kLanes) {
    seen |= (reinterpret_cast<Words>(load(logits + i, count - i)) & kExponent) == kExponent;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    if (seen[lane] != 0) return false;
  }
  return true;
}

// A mass has 41 bits, so its halves are summed apart, in 32-bit lanes that are emptied before they can overflow.
uint64_t mass(const float* logits, int count, float best, float temperature) {
  constexpr int kRun = 1024 * kLanes;
  uint64_t total = 0;
  for (int first = 0; first < count; first += kRun) {
    Ints high{};
    Ints low{};
    for (int i = first; i < count && i < first + kRun; i += kLanes) {
      const Floats units = exp((load_logits(logits + i, count - i) - best) / temperature) * 0x1p20F;
      const Ints whole = __builtin_convertvector(units, Ints);
      high += whole;
      low += __builtin_convertvector((units - __builtin_convertvector(whole, Floats)) * 0x1p20F, Ints);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      total += (static_cast<uint64_t>(high[lane]) << 20) + static_cast<uint64_t>(low[lane]);
    }
  }
  return total;
}

}  // namespace

constinit const RowKernels kRowKernels = {normalise, gate,     limited_gate, scale, add_scaled,
                                          dot,       greatest, all_finite,   mass};

}  // namespace quire::cpu::QUIRE_TIER
