#include "backend/cuda/gemm/formats/weights.h"

#include <algorithm>

namespace quire::cuda::gemm {
namespace {

DType stored_element(const Tensor& tensor, const Program& program, const Capabilities& capabilities) {
  const bool exact = program.dtype == DType::f32 && tensor.encoding().kind == EncodingKind::dense;
  return exact || uses_fp8_products(tensor, program, capabilities) ? tensor.encoding().element : program.dtype;
}

}  // namespace

bool uses_fp8_products(const Tensor& tensor, const Program& program, const Capabilities& capabilities) {
  const Encoding& encoding = tensor.encoding();
  return capabilities.has_fp8() && program.dtype != DType::f32 && encoding.kind == EncodingKind::fp8 &&
         encoding.element == DType::f8_e4m3 && encoding.activations == ActivationScheme::fp8 && encoding.block == 0 &&
         encoding.has_row_scale && tensor.columns() % kStepColumns == 0;
}

Weights::Weights(const std::vector<TensorPtr>& tensors, bool gated, const Program& program,
                 const Capabilities& capabilities)
    : packer_(std::make_shared<Packer>(tensors, gated, stored_element(*tensors.front(), program, capabilities))),
      first_(tensors.front().get()),
      single_(tensors.size() == 1),
      name_(KernelBuilder::joined_name(tensors)) {}

PackedMatrix Weights::load(KernelBuilder& builder) const {
  if (!single_) return upload(builder);
  return *builder.shared<PackedMatrix>(first_, [&] { return std::make_shared<PackedMatrix>(upload(builder)); });
}

const int32_t* Weights::load_column_order(KernelBuilder& builder) const {
  const std::span<const int32_t> order = first_->column_order();
  return builder.constant(std::vector(order.begin(), order.end()), name_ + ".column_order");
}

PackedMatrix Weights::upload(KernelBuilder& builder) const {
  std::byte* data = builder.weights.add(name_, packer_->device_bytes());
  std::byte* row_scales = data + packer_->tile_bytes(packer_->layout().tiles);
  submit_packing(packer_, data, row_scales, builder.weights);
  return place(*packer_, data, row_scales, builder);
}

PackedMatrix place(const Packer& packer, const std::byte* data, const std::byte* row_scales, KernelBuilder& builder) {
  PackedMatrix matrix = packer.layout();
  matrix.data = data;
  matrix.row_scales = reinterpret_cast<const float*>(row_scales);
  if (matrix.format.levels == Levels::vector) {
    const std::span<const int8_t> levels = packer.encoding().codebook->levels;
    matrix.codebook = builder.constant(std::vector(levels.begin(), levels.end()));
  }
  return matrix;
}

void submit_packing(const std::shared_ptr<const Packer>& packer, std::byte* data, std::byte* row_scales,
                    WeightStore& store) {
  const PackedMatrix& matrix = packer->layout();
  const int piece_tiles = std::max(static_cast<int>(UploadLane::kPieceBytes) / matrix.tile_bytes, 1);
  for (int first = 0; first < matrix.tiles; first += piece_tiles) {
    const int tiles = std::min(piece_tiles, matrix.tiles - first);
    store.add_task([packer, first, tiles, data, row_scales](UploadLane& lane) {
      const size_t bytes = packer->tile_bytes(tiles);
      const std::span<std::byte> staged = lane.stage(bytes + packer->row_scale_bytes(tiles));
      packer->pack(first, tiles, staged.data(), staged.data() + bytes, lane.strip());
      lane.copy(data + packer->tile_bytes(first), staged.first(bytes));
      if (staged.size() > bytes) lane.copy(row_scales + packer->row_scale_bytes(first), staged.subspan(bytes));
    });
  }
}

}  // namespace quire::cuda::gemm
