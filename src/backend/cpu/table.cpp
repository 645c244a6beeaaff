#include <vector>

#include "backend/cpu/ops.h"

namespace quire::cpu {
namespace {

template <Tier kTier>
bool has_tier(const Op& /*op*/, const Program& /*program*/, const Tier& tier) {
  return includes(tier, kTier);
}

template <Tier kTier, typename CacheOp>
bool has_cache_type(const Op& op, const Program& program, const Tier& tier) {
  const DType type = program.caches[static_cast<size_t>(std::get<CacheOp>(op).cache)].type;
  return includes(tier, kTier) && type != DType::f8_e5m2 && type != DType::f8_e8m0;
}

template <auto kMake, const auto& kInner>
std::unique_ptr<Kernel> make_with(const Op& op, Setup& setup) {
  return kMake(op, setup, kInner);
}

// clang-format off
#define QUIRE_VECTOR_ROWS(tier)                                                                                  \
  {"norm." #tier, Norm::kName, static_cast<int>(Tier::tier), has_tier<Tier::tier>,                               \
   make_with<make_norm, tier::kRowKernels>, "fp32, summed in 16 lanes"},                                         \
  {"gate." #tier, Gate::kName, static_cast<int>(Tier::tier), has_tier<Tier::tier>,                               \
   make_with<make_gate, tier::kRowKernels>, "fp32"},                                                             \
  {"prepare_attention." #tier, PrepareAttention::kName, static_cast<int>(Tier::tier),                            \
   has_cache_type<Tier::tier, PrepareAttention>, make_with<make_prepare_attention, tier::kRowKernels>,           \
   "fp32, rounded into the cache"},                                                                              \
  {"attention." #tier, Attention::kName, static_cast<int>(Tier::tier), has_cache_type<Tier::tier, Attention>,    \
   make_with<make_attention, tier::kAttentionKernels>, "fp32, in segments of 256 keys"}
// clang-format on

constexpr Entry kRows[] = {
    {"add.portable", Add::kName, 0, has_tier<Tier::portable>, make_add, "fp32"},
    {"rotations.portable", Rotations::kName, 0, has_tier<Tier::portable>, make_rotations, "angles reduced in fp64"},
    {"select_outputs.portable", SelectOutputs::kName, 0, has_tier<Tier::portable>, make_select_outputs, "a copy"},
    QUIRE_VECTOR_ROWS(portable),
#if defined(__x86_64__)
    QUIRE_VECTOR_ROWS(avx2),
    QUIRE_VECTOR_ROWS(avx512_vnni),
#elif defined(__aarch64__)
    QUIRE_VECTOR_ROWS(neon),
#endif
};

}  // namespace

std::span<const Entry> kernel_table() {
  static const std::vector<Entry> table = [] {
    std::vector<Entry> rows(gemm_kernels().begin(), gemm_kernels().end());
    rows.insert(rows.end(), std::begin(kRows), std::end(kRows));
    return rows;
  }();
  return table;
}

const RowKernels& row_kernels([[maybe_unused]] Tier tier) {
#if defined(__x86_64__)
  if (includes(tier, Tier::avx512_vnni)) return avx512_vnni::kRowKernels;
  if (includes(tier, Tier::avx2)) return avx2::kRowKernels;
#elif defined(__aarch64__)
  if (includes(tier, Tier::neon)) return neon::kRowKernels;
#endif
  return portable::kRowKernels;
}

}  // namespace quire::cpu
