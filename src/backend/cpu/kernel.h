#pragma once

#include "backend/cpu/threads/thread_pool.h"
#include "backend/cpu/tier.h"
#include "runtime/kernels/builder.h"

// The CPU's kernel table. Activations are always fp32, and a view of another value's columns may start at any float. A
// row is named "kernel.tier", and its priority grows with its tier.
namespace quire::cpu {

struct Capabilities {
  Tier tier = Tier::portable;
  int threads = 1;
};

// Kernels run on the queue's thread, so they read the batch's arrays themselves. No batch is padded.
struct ForwardPass : BatchView {
  ThreadPool& pool;
  std::byte* cache;

  std::span<const BatchSequence> sequence_list() const { return {batch.sequences, static_cast<size_t>(sequences)}; }
  const BatchSequence& sequence_of(int token) const { return batch.sequences[batch.sequence_of[token]]; }
};

struct CpuTarget final : KernelTarget {
  explicit CpuTarget(const Capabilities& own) : capabilities(own) {}

  std::string name() const override { return "the CPU"; }
  // Every row for this architecture, whether or not this CPU can run it.
  std::span<const KernelRow> kernels() const override;
  size_t page_bytes(const CacheInfo& cache) const override;
  size_t overhead_bytes(const Program& program, const CompileOptions& options, int state_pages) const override;

  Capabilities capabilities;
};

inline const Capabilities& capabilities_of(const KernelBuilder& builder) {
  return static_cast<const CpuTarget&>(builder.target).capabilities;
}
inline int threads_of(const KernelBuilder& builder) { return capabilities_of(builder).threads; }

bool are_float32(const Program& program, const std::vector<ValueId>& operands);

using KernelTable = KernelTableOf<CpuTarget, ForwardPass>;

void add_gemm_kernels(KernelTable& table);
void add_row_kernels(KernelTable& table);
void add_stream_kernels(KernelTable& table);
void add_ngram_kernels(KernelTable& table);
void add_frame_kernels(KernelTable& table);
void add_route_kernels(KernelTable& table);
void add_sparse_mixer_kernels(KernelTable& table);
void add_compressor_kernels(KernelTable& table);
void add_grouped_kernels(KernelTable& table);
void add_adapt_kernels(KernelTable& table);
void add_prepare_attention_kernels(KernelTable& table);
void add_attention_kernels(KernelTable& table);
void add_choose_keys_kernels(KernelTable& table);
void add_sparse_attention_kernels(KernelTable& table);
void add_recurrent_kernels(KernelTable& table);
void add_state_space_kernels(KernelTable& table);
void add_rank_kernels(KernelTable& table);

}  // namespace quire::cpu
