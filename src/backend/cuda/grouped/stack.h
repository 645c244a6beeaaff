#pragma once

#include <memory>
#include <vector>

#include "backend/cuda/gemm/formats/packing.h"
#include "backend/cuda/grouped/product.h"
#include "backend/cuda/kernel.h"

namespace quire::cuda::grouped {

// Matrices of one shape and encoding, on their way into one allocation.
class Stack {
 public:
  struct Layer {
    std::vector<TensorPtr> tensors;  // One, or a gate and its up projection.
    std::span<const float> bias;
  };

  Stack(std::vector<Layer> layers, const Program& program);

  // Whether the layers can be packed, and all in the same way.
  static bool can_stack(std::span<const Layer> layers);

  bool is_dense() const { return packers_.front()->layout().format.levels == gemm::Levels::dense; }
  bool has_column_orders() const;

  // Gives the weights and the bias. It adds them to the weight store.
  Product load(KernelBuilder& builder) const;
  // [matrix][column]; null where every matrix has its columns in input order.
  const int32_t* load_column_orders(KernelBuilder& builder) const;

 private:
  bool has_bias() const;
  size_t tile_bytes() const;
  size_t row_scale_bytes() const;
  std::vector<float> biases() const;

  std::vector<Layer> layers_;
  std::vector<std::shared_ptr<const gemm::Packer>> packers_;
};

}  // namespace quire::cuda::grouped
