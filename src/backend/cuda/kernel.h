#pragma once

#include <initializer_list>

#include "backend/cuda/capabilities.h"
#include "backend/cuda/forward_pass.h"
#include "runtime/kernels/builder.h"

// The CUDA kernel table.
namespace quire::cuda {

struct CudaTarget final : KernelTarget {
  CudaTarget() = default;
  CudaTarget(const Capabilities& card, std::string card_name) : capabilities(card), description(std::move(card_name)) {}

  std::string name() const override { return description; }
  std::span<const KernelRow> kernels() const override;
  size_t page_bytes(const CacheInfo& cache) const override;
  size_t piece_bytes(const Program& program, int state) const override;
  size_t overhead_bytes(const Program& program, const CompileOptions& options, int state_pages) const override;

  Capabilities capabilities;
  std::string description;
};

inline const Capabilities& capabilities_of(const KernelBuilder& builder) {
  return static_cast<const CudaTarget&>(builder.target).capabilities;
}

// For work at load time, where the builder has a device.
Queue queue_of(const KernelBuilder& builder);

// Whether those of `operands` that are present have the first one's type, and kernels take it.
bool have_one_type(const Program& program, std::initializer_list<ValueId> operands);

using KernelTable = KernelTableOf<CudaTarget, ForwardPass>;
using Launcher = std::function<void(const ForwardPass&)>;

void add_gemm_kernels(KernelTable& table);  // Linear and Embed
void add_elementwise_kernels(KernelTable& table);
void add_row_kernels(KernelTable& table);
void add_stream_kernels(KernelTable& table);      // The ops of program/ops/streams.h
void add_compressor_kernels(KernelTable& table);  // Compress and RotateHeads
void add_frame_kernels(KernelTable& table);
void add_attention_kernels(KernelTable& table);
void add_grouped_kernels(KernelTable& table);  // Experts and HeadLinear
void add_recurrent_kernels(KernelTable& table);
void add_state_space_kernels(KernelTable& table);
void add_latent_kernels(KernelTable& table);
void add_sparse_kernels(KernelTable& table);  // ChooseKeys and SparseAttention
void add_rank_kernels(KernelTable& table);    // Combine and Handover
void add_adapter_kernels(KernelTable& table);

// The versions of the libraries whose arithmetic the kernels depend on, for the fingerprint. May be empty.
std::string gemm_library_versions();

}  // namespace quire::cuda
