#pragma once

#include "backend/cuda/gemm/packing.h"
#include "backend/cuda/kernel.h"

namespace quire::cuda::gemm {

// Whether the tensor is multiplied by FP8 activations.
bool uses_fp8_products(const Tensor& tensor, const Program& program, const Capabilities& capabilities);

// Has the uploader's threads pack a matrix into these places on the device.
void submit_packing(const std::shared_ptr<const Packer>& packer, std::byte* data, std::byte* row_scales,
                    Uploader& uploader);

// The packer's layout with its addresses, and a copy of its codebook if it has one.
PackedMatrix place(const Packer& packer, const std::byte* data, const std::byte* row_scales, Loader& loader);

// A matrix on its way to the device. A single tensor is stored once, however many ops use it.
class Weights {
 public:
  Weights(const std::vector<TensorPtr>& tensors, bool gated, const Program& program, const Capabilities& capabilities);

  const Packer& packer() const { return *packer_; }

  void plan(Planner& planner) const;
  // Allocates, and leaves the packing to the uploader's threads.
  PackedMatrix load(Loader& loader) const;
  // Null where the columns are in input order.
  const int32_t* load_column_order(Loader& loader) const;

 private:
  PackedMatrix upload(Loader& loader) const;

  std::shared_ptr<const Packer> packer_;
  const Tensor* first_;
  bool single_;
};

}  // namespace quire::cuda::gemm
