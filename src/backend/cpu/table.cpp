#include <vector>

#include "backend/cpu/adapt.h"
#include "backend/cpu/ops.h"
#include "backend/cpu/rank_ops.h"

namespace quire::cpu {
namespace {

template <Tier kTier, typename TypedOp>
bool accepts([[maybe_unused]] const Op& op, [[maybe_unused]] const Program& program, const Tier& tier) {
  if constexpr (requires { &TypedOp::cache; }) {
    const DType type = program.caches[static_cast<size_t>(std::get<TypedOp>(op).cache)].type;
    if (type == DType::f8_e5m2 || type == DType::f8_e8m0) return false;
  }
  return includes(tier, kTier);
}

template <auto kMake, const auto& kInner>
std::unique_ptr<Kernel> make_with(const Op& op, Setup& setup) {
  return kMake(op, setup, kInner);
}

template <Tier kTier, typename TypedOp, auto kMake, const auto& kInner>
constexpr Entry vector_row(std::string_view name, std::string_view note) {
  return {name, TypedOp::kName, static_cast<int>(kTier), accepts<kTier, TypedOp>, make_with<kMake, kInner>, note};
}

template <typename TypedOp>
constexpr Entry portable_row(std::string_view name, MakeKernel make, std::string_view note) {
  return {name, TypedOp::kName, 0, accepts<Tier::portable, TypedOp>, make, note};
}

// clang-format off
#define QUIRE_VECTOR_ROWS(tier)                                                                                       \
  vector_row<Tier::tier, Norm, make_norm, tier::kRowKernels>("norm." #tier, "fp32, summed in 16 lanes"),              \
  vector_row<Tier::tier, Scale, make_scale, tier::kRowKernels>("scale." #tier, "fp32"),                               \
  vector_row<Tier::tier, Gate, make_gate, tier::kRowKernels>("gate." #tier, "fp32"),                                  \
  vector_row<Tier::tier, Adapt, make_adapt, tier::kAdapterKernels>("adapt." #tier, "fp32, summed in 16 lanes"),       \
  vector_row<Tier::tier, Experts, make_experts, tier::kRowKernels>("experts." #tier, "one expert at a time"),         \
  vector_row<Tier::tier, PrepareAttention, make_prepare_attention, tier::kRowKernels>(                                \
      "prepare_attention." #tier, "fp32, rounded into the cache"),                                                    \
  vector_row<Tier::tier, Attention, make_attention, tier::kAttentionKernels>(                                         \
      "attention." #tier, "fp32, in segments of 256 keys"),                                                           \
  vector_row<Tier::tier, ShortConvolution, make_short_convolution, tier::kRecurrentKernels>(                          \
      "short_convolution." #tier, "fp32"),                                                                            \
  vector_row<Tier::tier, DeltaRule, make_delta_rule, tier::kRecurrentKernels>(                                        \
      "delta_rule." #tier, "fp32, a token at a time")
// clang-format on

constexpr Entry kRows[] = {
    portable_row<Add>("add.portable", make_add, "fp32"),
    portable_row<Shuffle>("shuffle.portable", make_shuffle, "a copy"),
    portable_row<HeadLinear>("head_linear.portable", make_head_linear, "one head at a time"),
    portable_row<Route>("route.portable", make_route, "fp32"),
    portable_row<Rotations>("rotations.portable", make_rotations, "angles reduced in fp64"),
    portable_row<Gather>("gather.portable", make_gather, "a copy"),
    portable_row<Combine>("combine.portable", make_combine, "MPI moves the parts, and this adds them in rank order"),
    portable_row<Handover>("handover.portable", make_handover, "MPI moves the rows"),
    portable_row<SelectOutputs>("select_outputs.portable", make_select_outputs, "a copy"),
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
