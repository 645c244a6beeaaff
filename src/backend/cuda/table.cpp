#include <algorithm>

#include "backend/cuda/attention/operands.h"
#include "backend/cuda/runner.h"

namespace quire::cuda {

Queue queue_of(const KernelBuilder& builder) { return static_cast<CudaDevice*>(builder.memory.device)->kernel_queue(); }

bool have_one_type(const Program& program, std::initializer_list<ValueId> operands) {
  const DType type = program.value(*operands.begin()).type;
  return (type == DType::f32 || type == DType::f16 || type == DType::bf16) &&
         std::ranges::all_of(operands, [&](ValueId id) { return id == kNoValue || program.value(id).type == type; });
}

std::span<const KernelRow> CudaTarget::kernels() const {
  static const KernelTable table = [] {
    KernelTable all;
    for (const auto add :
         {add_gemm_kernels, add_elementwise_kernels, add_row_kernels, add_frame_kernels, add_stream_kernels,
          add_attention_kernels, add_grouped_kernels, add_recurrent_kernels, add_state_space_kernels,
          add_latent_kernels, add_compressor_kernels, add_sparse_kernels, add_rank_kernels, add_adapter_kernels}) {
      add(all);
    }
    return all;
  }();
  return table.rows;
}

size_t CudaTarget::page_bytes(const CacheInfo& cache) const { return shape_of(cache).page_bytes(); }

size_t CudaTarget::overhead_bytes(const Program& program, const CompileOptions& options, int state_pages) const {
  // The kernels' code and stacks, and the graphs, which grow with the program.
  const size_t driver_bytes = (size_t{256} << 20) + (size_t{256} << 10) * program.ops.size();
  return driver_bytes + runner_bytes(program, options, capabilities, state_pages);
}

}  // namespace quire::cuda
