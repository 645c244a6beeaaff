#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/gemm/packed_matrix.h"
#include "backend/cpu/gemm/routines.h"
#include "backend/cpu/kernel.h"

namespace quire::cpu::gemm {

// The Linear kernel: the blocking and threading around a tier's routines. Each sum takes its columns in ascending
// order however the work is cut, so none of this changes a bit.
//
// A batch goes through in blocks of tokens, each prepared once as [chunk][bundle]. Threads take runs of panels. A few
// tokens stream the weights straight from memory; more share each tile, staged once.
class Product final : public Kernel {
 public:
  Product(const Linear& op, std::shared_ptr<PackedMatrix> weights, const PanelKernels& panels, const Routines& routines,
          Setup& setup);

  void load(ThreadPool& pool) override { weights_->load(pool); }
  void run(const Step& step) const override;

 private:
  struct Block {
    int tokens;  // In slots, like every count of tokens that a routine sees.
    int bundle_tokens;
    Routines::Streamer streamer;  // Null where tiles are staged.
    std::byte* inputs;
    float* out;
    size_t out_stride;
  };
  struct Tile {
    int panel;
    int first_span;
  };

  size_t input_bytes(int tokens) const;
  int spans_from(int first_span) const;
  std::byte* bundle_at(const Block& block, int first_span, int first_token) const;
  void prepare(const Block& block, const float* in, size_t stride, ThreadPool& pool) const;
  void prepare_chunk(const Block& block, int first_token, int first_span, const float* in, size_t stride) const;
  void compute(const Block& block, int first_panel, int end_panel, std::byte* scratch) const;
  void multiply_tile(const Block& block, Tile tile, Tile next, std::byte* staged, float* sums) const;

  std::shared_ptr<PackedMatrix> weights_;
  const PanelKernels& panels_;
  Routines routines_;
  int token_slots_;
  ValueInfo in_;
  ValueInfo out_;
  Activation activation_;
  bool gated_;
  std::vector<float> bias_;
  std::vector<int> task_starts_;  // And the end of the last.
  size_t thread_bytes_ = 0;
};

}  // namespace quire::cpu::gemm
