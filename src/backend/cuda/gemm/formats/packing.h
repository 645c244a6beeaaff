#pragma once

#include <span>
#include <vector>

#include "backend/cuda/gemm/formats/format.h"
#include "checkpoint/tensors/tensor.h"

namespace quire::cuda::gemm {

// Whether Format can describe this encoding and the kernels can decode it.
bool can_pack(const Encoding& encoding);

// Turns tensors of one encoding into one PackedMatrix, on the host. Their rows are stored one after another, or, for a
// gated pair, 8 from each in turn, which leaves a gate and its up projection in one thread's accumulators.
class Packer {
 public:
  // Dense tensors are converted to `element`. FP8 ones stay row-major if `element` is theirs. Others ignore it.
  Packer(std::vector<TensorPtr> tensors, bool gated, DType element);

  // With no addresses.
  const PackedMatrix& layout() const { return layout_; }
  const Encoding& encoding() const { return tensors_.front()->encoding(); }
  size_t tile_bytes(int tiles) const { return static_cast<size_t>(tiles) * static_cast<size_t>(layout_.tile_bytes); }
  size_t row_scale_bytes(int tiles) const;
  size_t device_bytes() const { return tile_bytes(layout_.tiles) + row_scale_bytes(layout_.tiles) + kOverreadBytes; }

  // Fills tile_bytes(tiles) of `data` and row_scale_bytes(tiles) of `row_scales`, then releases the rows.
  void pack(int first_tile, int tiles, std::byte* data, std::byte* row_scales, Strip& strip) const;

  // Puts one value for each of the tensors' rows into the stored order.
  std::vector<float> in_stored_order(std::span<const float> values) const;

 private:
  struct Run {
    const Tensor* tensor;
    int64_t first_row;
    int rows;
    int tile_row;
    int64_t merged_row;
  };

  std::vector<Run> runs_of(int tile) const;
  void release(int first_tile, int tiles) const;

  std::vector<TensorPtr> tensors_;
  bool gated_;
  PackedMatrix layout_;
};

}  // namespace quire::cuda::gemm
