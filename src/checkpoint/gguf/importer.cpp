#include "base/error.h"
#include "checkpoint/gguf/families.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/types.h"
#include "checkpoint/model_config.h"
#include "checkpoint/source.h"
#include "checkpoint/strip.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

// Where the file keeps transformers' `row`. `head` is the size of an interleaved head, or 0.
int64_t stored_row(int64_t row, int64_t head) {
  if (head == 0) return row;
  const int64_t within = row % head;
  return row - within + within % (head / 2) * 2 + within / (head / 2);
}

class GgufTensor final : public MappedTensor {
 public:
  GgufTensor(const std::string& name, const StoredTensor& stored, const gguf::Type& type, int64_t head)
      : MappedTensor(name, stored.shape[0], stored.shape[1], type.encoding, {stored}),
        type_(type),
        bytes_(stored.bytes),
        head_(head) {}

  void read(int64_t first_row, int64_t rows, Strip& strip) const override {
    const int64_t row_bytes = type_.row_bytes(columns());
    shape_strip(encoding(), rows, columns(), strip);
    const bool dense = type_.unpack_row == nullptr;
    if (dense && head_ == 0) {
      strip.elements = bytes_.subspan(first_row * row_bytes, rows * row_bytes);
      return;
    }
    if (dense) own_elements(encoding().element, strip);
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* stored = &bytes_[stored_row(first_row + row, head_) * row_bytes];
      if (dense) {
        std::memcpy(&strip.storage[row * row_bytes], stored, row_bytes);
      } else {
        type_.unpack_row(type_, stored, row, strip);
      }
    }
  }

 private:
  const gguf::Type& type_;
  std::span<const std::byte> bytes_;
  int64_t head_;
};

class GgufImporter final : public Importer {
 public:
  GgufImporter(int64_t interleaved_head, DType dtype) : interleaved_head_(interleaved_head), dtype_(dtype) {}

  bool contains(const TensorStore& store, const std::string& name) const override {
    return store.find(name) != nullptr;
  }

  TensorPtr matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                   MatrixRole /*role*/) const override {
    const StoredTensor& stored = store.take(name);
    stored.expect_shape({rows, columns});
    return std::make_shared<GgufTensor>(name, stored, *gguf::find_type(stored.type), head_of(name, stored));
  }

  std::vector<float> vector(TensorStore& store, const std::string& name, int64_t size) const override {
    const StoredTensor& stored = store.take(name);
    stored.expect_shape({size});
    const std::vector<float> in_file = stored.floats();
    const int64_t head = head_of(name, stored);
    std::vector<float> values(in_file.size());
    for (int64_t i = 0; i < size; ++i) values[i] = in_file[stored_row(i, head)];
    return values;
  }

  Encoding dummy_encoding(const TensorStore& store, const std::string& name, int64_t columns,
                          MatrixRole /*role*/) const override {
    const StoredTensor* stored = store.find(name);
    if (stored == nullptr) return dense_encoding(dtype_);
    const gguf::Type& type = *gguf::find_type(stored->type);
    if (columns % type.block_columns() != 0) {
      fail("the config implies rows of {} for {}, which {}'s blocks do not divide", columns, name, stored->type);
    }
    return type.encoding;
  }

 private:
  int64_t head_of(const std::string& name, const StoredTensor& stored) const {
    const bool rotated = name.find(".q_proj.") != std::string::npos || name.find(".k_proj.") != std::string::npos;
    if (!rotated || interleaved_head_ == 0) return 0;
    if (interleaved_head_ % 2 != 0 || stored.shape[0] % interleaved_head_ != 0) {
      fail("{} has {} rows, which do not form even heads of {}", stored.describe(), stored.shape[0], interleaved_head_);
    }
    return interleaved_head_;
  }

  int64_t interleaved_head_;
  DType dtype_;
};

}  // namespace

Source open_gguf(const std::filesystem::path& path, const CheckpointOptions& options) {
  gguf::Contents contents = gguf::read_model(path, !options.dummy_weights);
  const Config metadata(contents.metadata, path.string());
  const gguf::Family& family = gguf::find_family(metadata);
  TensorStore store(path.string());
  for (StoredTensor& tensor : contents.tensors) {
    const std::string name = gguf::transformers_name(family, tensor.name);
    store.add(name, std::move(tensor));
  }
  const Config translated = gguf::translate_config(family, metadata, store);

  const Encoding& dominant = gguf::find_type(store.dominant_type())->encoding;
  const bool dense = dominant.kind == EncodingKind::dense;
  const DType dtype = dense ? dominant.element : DType::f16;
  const int interleaved_head = family.interleaved_heads ? translated.size("head_dim") : 0;
  return {.config = modern_config(translated, options.config_overrides, dtype),
          .generation_config = gguf::translate_generation_config(metadata),
          .gguf_metadata = contents.metadata,
          .store = std::move(store),
          .importer = std::make_unique<GgufImporter>(interleaved_head, dtype),
          .quantization = dense ? "" : fmt::format("gguf ({})", dominant.name),
          .quantization_names = {"gguf", lower_case(std::string(dominant.name))}};
}

}  // namespace quire
