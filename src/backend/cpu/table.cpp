#include "backend/cpu/ops/rows.h"
#include "backend/cpu/sampler.h"
#include "runtime/steps/feed_sender.h"

namespace quire::cpu {

std::span<const TierKernels> compiled_tiers() {
#define QUIRE_TIER_KERNELS(tier)                                                                           \
  TierKernels {                                                                                            \
    Tier::tier, tier::kRowKernels, tier::kAttentionKernels, tier::kSparseKernels, tier::kRecurrentKernels, \
        tier::kAdapterKernels                                                                              \
  }
  static constexpr TierKernels kCompiled[] = {
      QUIRE_TIER_KERNELS(portable),
#if defined(__x86_64__)
      QUIRE_TIER_KERNELS(avx2),
      QUIRE_TIER_KERNELS(avx512_vnni),
#elif defined(__aarch64__)
      QUIRE_TIER_KERNELS(neon),
#endif
  };
#undef QUIRE_TIER_KERNELS
  return kCompiled;
}

bool are_float32(const Program& program, const std::vector<ValueId>& operands) {
  return std::ranges::all_of(operands, [&](ValueId id) { return program.value(id).type == DType::f32; });
}

bool has_cpu_types(const Op& op, const Program& program) {
  const OpUses uses = uses_of(op);
  const DType cache = uses.caches.empty() ? DType::f32 : program.cache(uses.caches.front()).type;
  return are_float32(program, uses.inputs) && are_float32(program, uses.outputs) && cache != DType::f8_e5m2 &&
         cache != DType::f8_e8m0;
}

std::span<const KernelRow> CpuTarget::kernels() const {
  static const KernelTable table = [] {
    KernelTable all;
    for (const auto add :
         {add_gemm_kernels, add_row_kernels, add_frame_kernels, add_stream_kernels, add_ngram_kernels,
          add_route_kernels, add_sparse_mixer_kernels, add_grouped_kernels, add_adapt_kernels,
          add_prepare_attention_kernels, add_attention_kernels, add_compressor_kernels, add_choose_keys_kernels,
          add_sparse_attention_kernels, add_recurrent_kernels, add_state_space_kernels, add_rank_kernels}) {
      add(all);
    }
    return all;
  }();
  return table.rows;
}

size_t CpuTarget::page_bytes(const CacheInfo& cache) const { return bytes_in_page(cache); }

size_t CpuTarget::overhead_bytes(const Program& program, const CompileOptions& /*options*/, int /*state_pages*/) const {
  const int vocabulary = program.logits == kNoValue ? 0 : program.value(program.logits).width;
  return Sampler::kBytesPerToken * static_cast<size_t>(vocabulary) * static_cast<size_t>(capabilities.threads) +
         2 * FeedSender::most_bytes(program);  // Staged, and then sent.
}

}  // namespace quire::cpu
