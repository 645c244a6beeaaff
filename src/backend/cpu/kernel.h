#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "backend/compiler.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/tier.h"
#include "backend/kernel_table.h"

namespace quire::cpu {

// A value during one step. Activations are always fp32. A view of another value's columns may start at any float.
struct Matrix {
  float* data = nullptr;
  int rows = 0;  // May be 0.
  int width = 0;
  size_t stride = 0;

  float* row(int index) const { return data + static_cast<size_t>(index) * stride; }
};

// One forward pass, as kernels see it.
struct Step {
  const Batch& batch;                  // Its tokens are resolved: none is negative.
  std::span<const int32_t> positions;  // Of each token.
  std::byte* arena;
  std::span<std::byte> cache;
  std::byte* scratch;  // Aligned to a page. Every kernel uses the same, so nothing in it outlives a run().
  ThreadPool& pool;
  std::span<const BatchSequence* const> sequences = {};  // Of each token.

  int32_t index_of(size_t token, EmbedIndex index) const {
    if (index == EmbedIndex::segment) return positions[token] >= sequences[token]->second_segment ? 1 : 0;
    return index == EmbedIndex::position ? positions[token] : batch.tokens[token];
  }

  Matrix matrix(const ValueInfo& value) const {
    const size_t rows = value.rows == Rows::tokens ? batch.tokens.size() : batch.outputs.size();
    return {reinterpret_cast<float*>(arena + value.offset), static_cast<int>(rows), value.width,
            static_cast<size_t>(value.stride)};
  }
};

// One op of a compiled program. Making one reads no weight and allocates nothing large, since planning does it too.
// It copies what it needs: the program may be gone after load().
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void load(ThreadPool& /*pool*/) {}
  virtual void run(const Step& step) const = 0;
};

// What the kernels of one program are made from, in op order, and where they declare their needs.
struct Setup {
  const Program& program;
  const CompileOptions& options;
  Tier tier;
  int threads;

  size_t weight_bytes = 0;   // A kernel adds what its load() will keep.
  size_t scratch_bytes = 0;  // A kernel raises this to what its run() needs at the program's limits.
  std::string note;          // A kernel may set this to add to its row's note in the plan.

  // Packed weights, for a later kernel that holds the same tensor.
  std::map<const Tensor*, std::shared_ptr<void>> packed;
};

using MakeKernel = std::unique_ptr<Kernel> (*)(const Op& op, Setup& setup);

// The capabilities are the tier in force; a row for tier T accepts where includes(tier, T). A row is named
// "kernel.tier", and its priority grows with its tier.
using Entry = KernelEntry<Tier, MakeKernel>;

// Every row for this architecture, whether or not this CPU can run it.
std::span<const Entry> kernel_table();

// The rows for Linear and Embed, from gemm/.
std::span<const Entry> gemm_kernels();

}  // namespace quire::cpu
