#include "backend/cuda/grouped/stack.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/gemm/formats/weights.h"

namespace quire::cuda::grouped {

Stack::Stack(std::vector<Layer> layers, const Program& program) : layers_(std::move(layers)) {
  const Encoding& encoding = layers_.front().tensors.front()->encoding();
  const bool exact = program.dtype == DType::f32 && encoding.kind == EncodingKind::dense;
  for (const Layer& layer : layers_) {
    const bool gated = layer.tensors.size() == 2;
    packers_.push_back(std::make_shared<gemm::Packer>(layer.tensors, gated, exact ? encoding.element : program.dtype));
  }
}

bool Stack::can_stack(std::span<const Layer> layers) {
  const Tensor& first = *layers.front().tensors.front();
  return gemm::can_pack(first.encoding()) && std::ranges::all_of(layers, [&](const Layer& layer) {
           return std::ranges::all_of(layer.tensors, [&](const TensorPtr& tensor) {
             return tensor->encoding() == first.encoding() && tensor->rows() == first.rows() &&
                    tensor->columns() == first.columns() &&
                    std::ranges::equal(tensor->column_order(), layer.tensors.front()->column_order());
           });
         });
}

bool Stack::has_column_orders() const {
  return std::ranges::any_of(layers_, [](const Layer& layer) { return !layer.tensors[0]->column_order().empty(); });
}

bool Stack::has_bias() const {
  return std::ranges::any_of(layers_, [](const Layer& layer) { return !layer.bias.empty(); });
}

size_t Stack::tile_bytes() const { return packers_.front()->tile_bytes(packers_.front()->layout().tiles); }

size_t Stack::row_scale_bytes() const { return packers_.front()->row_scale_bytes(packers_.front()->layout().tiles); }

std::vector<float> Stack::biases() const {
  if (!has_bias()) return {};
  const size_t rows = static_cast<size_t>(packers_.front()->layout().tiles) * gemm::kTileRows;
  std::vector<float> all(layers_.size() * rows);
  for (size_t i = 0; i < layers_.size(); ++i) {
    std::ranges::copy(packers_[i]->in_stored_order(layers_[i].bias), &all[i * rows]);
  }
  return all;
}

Product Stack::load(KernelBuilder& builder) const {
  const std::string name = KernelBuilder::joined_name(layers_.front().tensors) + "+...";
  std::byte* data =
      builder.weights.add(name, layers_.size() * (tile_bytes() + row_scale_bytes()) + gemm::kOverreadBytes);
  std::byte* row_scales = data + layers_.size() * tile_bytes();
  for (size_t i = 0; i < layers_.size(); ++i) {
    gemm::submit_packing(packers_[i], data + i * tile_bytes(), row_scales + i * row_scale_bytes(), builder.weights);
  }
  return {.weights = gemm::place(*packers_.front(), data, row_scales, builder),
          .bias = builder.constant(biases(), name + ".bias")};
}

const int32_t* Stack::load_column_orders(KernelBuilder& builder) const {
  if (!has_column_orders()) return nullptr;
  std::vector<int32_t> in_order(static_cast<size_t>(packers_.front()->layout().columns));
  std::iota(in_order.begin(), in_order.end(), 0);
  std::vector<int32_t> orders;
  for (const Layer& layer : layers_) {
    const std::span<const int32_t> own = layer.tensors.front()->column_order();
    std::ranges::copy(own.empty() ? std::span<const int32_t>(in_order) : own, std::back_inserter(orders));
  }
  return builder.constant(orders);
}

}  // namespace quire::cuda::grouped
