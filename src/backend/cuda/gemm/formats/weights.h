#pragma once

#include "backend/cuda/gemm/formats/packing.h"
#include "backend/cuda/kernel.h"

namespace quire::cuda::gemm {

// Whether the tensor is multiplied by FP8 activations.
bool uses_fp8_products(const Tensor& tensor, const Program& program, const Capabilities& capabilities);

// Gives the store's latest weight the tasks that pack a matrix into these places on the device.
void submit_packing(const std::shared_ptr<const Packer>& packer, std::byte* data, std::byte* row_scales,
                    WeightStore& store);

// The packer's layout with its addresses, and a copy of its codebook if it has one.
PackedMatrix place(const Packer& packer, const std::byte* data, const std::byte* row_scales, KernelBuilder& builder);

// A matrix on its way to the device. A single tensor is stored once, however many ops use it.
class Weights {
 public:
  Weights(const std::vector<TensorPtr>& tensors, bool gated, const Program& program, const Capabilities& capabilities);

  const Packer& packer() const { return *packer_; }

  // Adds it to the weight store.
  PackedMatrix load(KernelBuilder& builder) const;
  // Null where the columns are in input order.
  const int32_t* load_column_order(KernelBuilder& builder) const;

 private:
  PackedMatrix upload(KernelBuilder& builder) const;

  std::shared_ptr<const Packer> packer_;
  const Tensor* first_;
  bool single_;
  std::string name_;
};

}  // namespace quire::cuda::gemm
