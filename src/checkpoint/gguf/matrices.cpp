#include "checkpoint/gguf/matrices.h"

#include <cmath>

#include "base/error.h"
#include "checkpoint/encodings/strip.h"
#include "checkpoint/gguf/types.h"
#include "checkpoint/tensors/names.h"

namespace quire::gguf {
namespace {

class StoredMatrix final : public MappedTensor {
 public:
  StoredMatrix(const std::string& name, const StoredTensor& stored, const Type& type, Rows rows,
               std::vector<int32_t> column_order)
      : MappedTensor(name, rows.count, stored.shape.back(), type.encoding, {stored}),
        type_(type),
        bytes_(stored.bytes.subspan(rows.first * type.row_bytes(columns()))),
        scale_(rows.scale),
        row_order_(std::move(rows.order)),
        column_order_(std::move(column_order)) {}

  std::span<const int32_t> column_order() const override { return column_order_; }

  void read(int64_t first_row, int64_t rows, Strip& strip) const override {
    const int64_t row_bytes = type_.row_bytes(columns());
    shape_strip(encoding(), rows, columns(), strip);
    const bool dense = type_.unpack_row == nullptr;
    if (dense && row_order_.empty()) {
      strip.elements = bytes_.subspan(first_row * row_bytes, rows * row_bytes);
      return;
    }
    if (encoding().has_row_scale) strip.row_scales.assign(rows, scale_);
    if (dense) own_elements(encoding().element, strip);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t place = row_order_.empty() ? first_row + row : row_order_[first_row + row];
      if (dense) {
        std::memcpy(&strip.storage[row * row_bytes], &bytes_[place * row_bytes], row_bytes);
      } else {
        type_.unpack_row(type_, &bytes_[place * row_bytes], row, strip);
      }
    }
  }

 private:
  const Type& type_;
  std::span<const std::byte> bytes_;
  float scale_;
  std::vector<int32_t> row_order_;
  std::vector<int32_t> column_order_;
};

class JoinedExpansions final : public MappedTensor {
 public:
  JoinedExpansions(const StoredTensor& keys, const StoredTensor& values)
      : MappedTensor(keys.name, keys.shape[0] * (keys.shape[2] + values.shape[1]), keys.shape[1],
                     dense_encoding(DType::f32), {keys, values}),
        keys_(keys),
        values_(values) {}

  void read(int64_t first_row, int64_t rows, Strip& strip) const override {
    const int64_t key_size = keys_.shape[2];
    const int64_t period = key_size + values_.shape[1];
    shape_strip(encoding(), rows, columns(), strip);
    std::byte* into = own_elements(DType::f32, strip);
    std::vector<float> half;
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const int64_t within = row % period;
      const bool is_key = within < key_size;
      if (row == first_row || within == 0 || within == key_size) {
        const StoredTensor head = (is_key ? keys_ : values_).item(row / period);
        half = decode_all(*stored_matrix(head.name, head, {.count = head.shape[0]}));
      }
      for (int64_t column = 0; column < columns(); ++column, into += sizeof(float)) {
        const int64_t at = is_key ? column * key_size + within : (within - key_size) * columns() + column;
        std::memcpy(into, &half[at], sizeof(float));
      }
    }
  }

 private:
  StoredTensor keys_;
  StoredTensor values_;
};

bool is_scaled_matrix(const StoredTensor* stored) { return stored != nullptr && stored->type == "NVFP4"; }

}  // namespace

float take_matrix_scale(TensorStore& store, const std::string& stored_name, std::optional<int64_t> item) {
  const StoredTensor* matrix = store.find(stored_name);
  if (!is_scaled_matrix(matrix)) return 1;
  const std::string module = module_of(stored_name);
  store.take_if_present(module + ".input_scale");  // Activations are not narrowed to four bits.
  const StoredTensor* stored = store.take_if_present(module + ".scale");
  if (stored == nullptr) return 1;
  stored->expect_count(item ? matrix->shape.front() : 1);
  const float scale = (item ? stored->item(*item) : *stored).floats().front();
  if (!std::isfinite(scale)) fail("{} holds the scale {}", stored->describe(), scale);
  return scale;
}

bool is_matrix_scale(const TensorStore& store, const std::string& stored_name) {
  return stored_name.ends_with(".scale") &&
         is_scaled_matrix(store.find(stored_name.substr(0, stored_name.rfind('.')) + ".weight"));
}

TensorPtr stored_matrix(const std::string& name, const StoredTensor& stored, Rows rows,
                        std::vector<int32_t> column_order) {
  return std::make_shared<StoredMatrix>(name, stored, *find_type(stored.type), std::move(rows),
                                        std::move(column_order));
}

TensorPtr join_expansions(const StoredTensor& keys, const StoredTensor& values) {
  return std::make_shared<JoinedExpansions>(keys, values);
}

}  // namespace quire::gguf
