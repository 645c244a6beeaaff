#include "backend/cpu/tier.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "base/error.h"

#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace quire::cpu {
namespace {

constexpr std::array kTiers = {Tier::portable, Tier::avx2, Tier::avx_vnni, Tier::avx512_vnni,
                               Tier::zen4,     Tier::neon, Tier::dotprod,  Tier::i8mm};

#if defined(__x86_64__)
// Bit `bit` of EAX (0) to EDX (3) in a CPUID leaf, for features that not every compiler's built-in check knows.
bool cpuid_bit(unsigned leaf, unsigned subleaf, size_t word, unsigned bit) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(leaf, subleaf, words.data(), &words[1], &words[2], &words[3]);
  return (words[word] >> bit & 1) != 0;
}
#endif

// Each case checks every flag that CMakeLists.txt compiles the tier with.
bool is_available(Tier tier) {
  switch (tier) {
    case Tier::portable:
      return true;
#if defined(__x86_64__)
    case Tier::avx2:
      return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && cpuid_bit(1, 0, 2, 29);  // F16C
    case Tier::avx_vnni:
      return is_available(Tier::avx2) && cpuid_bit(7, 1, 0, 4);
    case Tier::avx512_vnni:
      return is_available(Tier::avx2) && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
             __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
             __builtin_cpu_supports("avx512vnni");
    case Tier::zen4:  // Its kernels pay only on AMD's mix of execution units.
      return is_available(Tier::avx512_vnni) && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#elif defined(__aarch64__)
    case Tier::neon:
      return (getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0;
    case Tier::dotprod:
      return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
    case Tier::i8mm:
      return is_available(Tier::dotprod) && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
    default:
      return false;
  }
}

std::string names_of(std::span<const Tier> tiers) {
  std::string names;
  for (const Tier tier : tiers) names.append(names.empty() ? "" : ", ").append(name_of(tier));
  return names;
}

}  // namespace

std::string_view name_of(Tier tier) {
  constexpr std::string_view kNames[] = {"portable", "avx2", "avx_vnni", "avx512_vnni",
                                         "zen4",     "neon", "dotprod",  "i8mm"};
  return kNames[static_cast<size_t>(tier)];
}

std::vector<Tier> available_tiers() {
  std::vector<Tier> tiers;
  std::ranges::copy_if(kTiers, std::back_inserter(tiers), is_available);
  return tiers;
}

Tier choose_tier(std::string_view name) {
  const std::vector<Tier> available = available_tiers();
  if (name.empty()) return available.back();
  const auto* named = std::ranges::find(kTiers, name, [](Tier tier) { return name_of(tier); });
  if (named == kTiers.end()) fail("--cpu-tier is '{}', but must be one of {}", name, names_of(kTiers));
  if (!is_available(*named)) {
    fail(ErrorKind::unsupported, "--cpu-tier is {}, which this CPU lacks; it has {}", name, names_of(available));
  }
  return *named;
}

}  // namespace quire::cpu
