#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace quire::cpu {

// A set of instructions. Every tier gives the portable one's bits. Later tiers of an architecture are preferred.
enum class Tier : uint8_t { portable, avx2, avx_vnni, avx512_vnni, zen4, neon, dotprod, i8mm };

std::string_view name_of(Tier tier);

// Whether a CPU of `tier` can run code compiled for `other`.
constexpr bool includes(Tier tier, Tier other) {
  if (other == tier || other == Tier::portable) return true;
  if (other == Tier::avx2) return tier > other && tier < Tier::neon;
  if (other == Tier::avx512_vnni) return tier == Tier::zen4;
  return other >= Tier::neon && tier > other;
}

// The tiers that this CPU and its operating system can run, the best last.
std::vector<Tier> available_tiers();

// The tier that --cpu-tier names, or the best if it is empty. Fails where this CPU lacks it.
Tier choose_tier(std::string_view name);

}  // namespace quire::cpu
