#include "checkpoint/safetensors/layouts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.h"
#include "checkpoint/safetensors/tensors.h"
#include "checkpoint/tensors/names.h"

namespace quire::safetensors {
namespace {

// Whether every number of so many bits is `number`. Eight of them fill whole bytes.
bool is_filled_with(const StoredTensor& tensor, int number, int bits = 8) {
  uint64_t eight = 0;
  for (int i = 0; i < 8; ++i) eight = eight << bits | static_cast<uint64_t>(number);
  const std::span<const std::byte> bytes = tensor.bytes;
  const size_t period = std::min<size_t>(bits, bytes.size());
  const bool filled = std::ranges::equal(bytes.first(period), std::as_bytes(std::span(&eight, 1)).first(period)) &&
                      std::equal(bytes.begin() + static_cast<ptrdiff_t>(period), bytes.end(), bytes.begin());
  tensor.release();
  return filled;
}

// Gathers the stored tensors of one matrix.
class Assembler {
 public:
  Assembler(TensorStore& store, const std::string& name, int64_t rows, int64_t columns, const Scheme& scheme)
      : store_(store), name_(name), module_(module_of(name)), rows_(rows), columns_(columns), scheme_(scheme) {
    parts_.group = scheme.group == 0 ? columns : scheme.group;
    if (scheme.layout != Layout::fp8) parts_.group = std::min(parts_.group, columns);
    parts_.zero_offset = scheme.zero_offset;
    groups_ = ceil_div(columns, parts_.group);
  }

  TensorPtr assemble(bool transposed) && {
    switch (scheme_.layout) {
      case Layout::gptq:
      case Layout::awq:
        take_gptq_or_awq();
        break;
      case Layout::integer:
        take_integer();
        break;
      case Layout::fp8:
        take_fp8(transposed);
        break;
      case Layout::nvfp4:
        take_nvfp4();
        break;
      case Layout::mxfp4:
        take_mxfp4();
        break;
    }
    // Activations get a scale for each token, so calibrated ones have no use.
    for (const char* part : {"input_scale", "input_zero_point", "input_global_scale", "input_scale_ub", "output_scale",
                             "activation_scale", "weight_shape"}) {
      store_.take_if_present(name_of_part(part));
    }
    const Encoding encoding = encoding_of(scheme_, name_, columns_, parts_.scale_type);
    return quantized_tensor(name_, rows_, columns_, encoding, std::move(parts_));
  }

 private:
  std::string name_of_part(std::string_view part) const { return fmt::format("{}.{}", module_, part); }
  bool has(std::string_view part) const { return store_.find(name_of_part(part)) != nullptr; }
  int64_t per_word() const { return 32 / scheme_.bits; }

  const StoredTensor& take(std::string_view part, std::string_view type, const Shape& shape) {
    const StoredTensor& tensor = store_.take(name_of_part(part));
    tensor.expect_type(type);
    tensor.expect_shape(shape);
    return tensor;
  }

  void use_scales(const StoredTensor& scales, DType type) {
    parts_.scales = scales;
    parts_.scale_type = type;
    parts_.scale_row_stride = groups_;
    parts_.scale_group_stride = 1;
  }

  void take_float_scales(std::string_view part) {
    const StoredTensor& scales = store_.take(name_of_part(part));
    const bool exponents = scales.type == "F8_E8M0" && scheme_.layout == Layout::fp8;
    if (!exponents && !scales.float_type()) scales.expect_type("F32, F16 or BF16");
    use_scales(scales, scales.float_type().value_or(DType::f8_e8m0));
  }

  void take_row_major_scales(std::string_view part) {
    take_float_scales(part);
    if (scheme_.group == 0 && parts_.scales.count() == 1) {
      parts_.scale_row_stride = 0;
    } else if (scheme_.group != 0 || parts_.scales.shape != Shape{rows_}) {
      parts_.scales.expect_shape({ceil_div<int64_t>(rows_, scheme_.group_rows), groups_});
    }
  }

  void take_fp8(bool transposed) {
    // Despite its name, the "inverse" scale multiplies.
    const char* scales = has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    if (!transposed) {
      parts_.codes = {take("weight", "F8_E4M3", {rows_, columns_})};
      return take_row_major_scales(scales);
    }
    parts_.codes = {take("weight", "F8_E4M3", {columns_, rows_}), Packing::columns};
    take_float_scales(scales);
    const int64_t row_groups = ceil_div<int64_t>(rows_, scheme_.group_rows);
    const bool one_scale = scheme_.group == 0 && parts_.scales.count() == 1;
    if (!one_scale) parts_.scales.expect_shape({groups_, row_groups});
    parts_.scale_row_stride = one_scale ? 0 : 1;
    parts_.scale_group_stride = row_groups;
  }

  // Act-order scatters a group's columns. Sorting them by group makes each group contiguous again.
  void take_column_order(std::string_view part) {
    if (!has(part)) return;
    const StoredTensor& stored = take(part, "I32", {columns_});
    std::vector<int32_t> group_of(columns_);
    std::memcpy(group_of.data(), stored.bytes.data(), stored.bytes.size());
    // compressed-tensors leaves -1 where no order was computed.
    if (is_filled_with(stored, 0xFF)) return;
    std::vector<int32_t> order(columns_);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return group_of[a] < group_of[b]; });
    for (int64_t i = 0; i < columns_; ++i) {
      if (group_of[order[i]] != i / parts_.group) {
        fail("{} does not put the columns into groups of {}", stored.describe(), parts_.group);
      }
    }
    if (!std::is_sorted(order.begin(), order.end())) parts_.column_order = std::move(order);
  }

  void take_gptq_or_awq() {
    const bool awq = scheme_.layout == Layout::awq;
    const int bits = scheme_.bits;
    if (rows_ * bits % 32 != 0 || columns_ * bits % 32 != 0) {
      fail("{} has the shape [{}, {}], which {}-bit codes cannot fill words of", name_, rows_, columns_, scheme_.bits);
    }
    parts_.codes = awq ? Integers{take("qweight", "I32", {columns_, rows_ / 8}), Packing::awq_columns}
                       : Integers{take("qweight", "I32", {columns_ * bits / 32, rows_}), Packing::words_by_column};
    take_float_scales("scales");
    parts_.scales.expect_shape({groups_, rows_});
    parts_.scale_row_stride = 1;
    parts_.scale_group_stride = rows_;

    const StoredTensor& zeros = take("qzeros", "I32", {groups_, rows_ * bits / 32});
    const int middle = (1 << (scheme_.bits - 1)) - scheme_.zero_offset;
    scheme_.symmetric = scheme_.symmetric && is_filled_with(zeros, middle, bits);
    if (!scheme_.symmetric) parts_.zero_points = {zeros, awq ? Packing::awq_columns : Packing::columns};
    take_column_order("g_idx");

    // AutoGPTQ saves a bias of zeros for a layer that has none.
    if (const StoredTensor* bias = store_.find(name_of_part("bias")); bias != nullptr && is_filled_with(*bias, 0)) {
      store_.take(name_of_part("bias"));
    }
  }

  void take_integer() {
    const bool packed = has("weight_packed");
    if (packed) {
      parts_.codes = {take("weight_packed", "I32", {rows_, ceil_div(columns_, per_word())})};
    } else {
      // Unpacked codes take a byte each, whatever their range.
      scheme_.bits = 8;
      parts_.codes = {take("weight", "I8", {rows_, columns_}), Packing::signed_rows};
    }
    take_row_major_scales("weight_scale");
    take_column_order("weight_g_idx");
    if (scheme_.symmetric) {
      store_.take_if_present(name_of_part("weight_zero_point"));
    } else if (packed && store_.take(name_of_part("weight_zero_point")).type == "I32") {
      parts_.zero_points = {take("weight_zero_point", "I32", {ceil_div(rows_, per_word()), groups_}),
                            Packing::words_by_row};
    } else {
      parts_.zero_points = {take("weight_zero_point", "I8", parts_.scales.shape), Packing::signed_rows};
    }
  }

  void take_fp4_codes() {
    parts_.codes = {take(has("weight_packed") ? "weight_packed" : "weight", "U8", {rows_, columns_ / 2})};
  }

  void take_nvfp4() {
    take_fp4_codes();
    use_scales(take("weight_scale", "F8_E4M3", {rows_, groups_}), DType::f8_e4m3);
    // ModelOpt multiplies by its second scale, and compressed-tensors divides.
    parts_.tensor_scale_divides = !has("weight_scale_2");
    const StoredTensor& second =
        store_.take(name_of_part(parts_.tensor_scale_divides ? "weight_global_scale" : "weight_scale_2"));
    if (second.count() != 1) second.expect_shape({1});
    parts_.tensor_scale = second.floats().front();
    if (!std::isfinite(parts_.tensor_scale_divides ? 1 / parts_.tensor_scale : parts_.tensor_scale)) {
      fail("{} holds the scale {}", second.describe(), parts_.tensor_scale);
    }
  }

  void take_mxfp4() {
    take_fp4_codes();
    use_scales(take("weight_scale", "U8", {rows_, groups_}), DType::f8_e8m0);
  }

  TensorStore& store_;
  std::string name_;
  std::string module_;
  int64_t rows_;
  int64_t columns_;
  Scheme scheme_;
  int64_t groups_;
  QuantizedParts parts_;
};

}  // namespace

std::string find_codes(const TensorStore& store, const std::string& name) {
  for (const std::string& stored : {name, name + "_packed", module_of(name) + ".qweight"}) {
    if (store.find(stored) != nullptr) return stored;
  }
  return {};
}

TensorPtr take_quantized(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                         const Scheme& scheme, bool transposed) {
  return Assembler(store, name, rows, columns, scheme).assemble(transposed);
}

}  // namespace quire::safetensors
