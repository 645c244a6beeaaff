#include "base/error.h"
#include "checkpoint/config/model_config.h"
#include "checkpoint/gguf/family.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/matrices.h"
#include "checkpoint/gguf/projector/projector.h"
#include "checkpoint/gguf/types.h"
#include "checkpoint/source.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

using gguf::Location;

StoredTensor take(TensorStore& store, const Location& place) {
  const StoredTensor& stored = store.take(place.name);
  return place.item ? stored.item(*place.item) : stored;
}

// llama.cpp's quantiser also takes small matrices that a model reads as vectors.
std::vector<float> numbers_of(const StoredTensor& stored) {
  if (stored.float_type() || stored.shape.size() != 2 || gguf::find_type(stored.type) == nullptr)
    return stored.floats();
  return decode_all(*gguf::stored_matrix(stored.name, stored, {.count = stored.shape.front()}));
}

class GgufImporter final : public Importer {
 public:
  GgufImporter(const gguf::Family& family, Config config, DType dtype)
      : family_(family), config_(std::move(config)), dtype_(dtype) {}

  bool contains(const TensorStore& store, const std::string& name) const override {
    const Location place = locate(family_, store, name);
    return store.find(place.name) != nullptr;
  }

  TensorPtr matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                   MatrixRole /*role*/) const override {
    const Location place = locate(family_, store, name);
    if (place.how.compose != nullptr) return place.how.compose(store, name, place.layer, config_, rows, columns);
    const StoredTensor stored = take(store, place);
    // GGUF may leave out an axis of one.
    if (rows * place.how.parts != 1 || stored.shape != Shape{columns}) {
      stored.expect_shape({rows * place.how.parts, columns});
    }
    gguf::Rows taken = rows_at(place, stored, rows);
    taken.scale = gguf::take_matrix_scale(store, place.name, place.item);
    return gguf::stored_matrix(name, stored, std::move(taken));
  }

  std::vector<float> vector(TensorStore& store, const std::string& name, int64_t size) const override {
    const Location place = locate(family_, store, name);
    const StoredTensor stored = take(store, place);
    stored.expect_count(size * place.how.parts);
    // The converter folds Gemma 4's factor for each expert into the scales of NVFP4 matrices, under the same name.
    const std::vector<float> in_file =
        gguf::is_matrix_scale(store, place.name) ? std::vector<float>(stored.count(), 1.0F) : numbers_of(stored);
    const gguf::Rows rows = rows_at(place, stored, size);
    std::vector<float> values(size);
    for (int64_t i = 0; i < size; ++i) {
      values[i] = in_file[rows.first + (rows.order.empty() ? i : rows.order[i])];
      if (place.how.undo != nullptr) values[i] = place.how.undo(values[i]);
    }
    return values;
  }

  Encoding dummy_encoding(const TensorStore& store, const std::string& name, int64_t columns,
                          MatrixRole /*role*/) const override {
    const StoredTensor* stored = store.find(locate(family_, store, name).name);
    if (stored == nullptr) return dense_encoding(dtype_);
    const gguf::Type& type = *gguf::find_type(stored->type);
    if (columns % type.block_columns() != 0) {
      fail("the config implies rows of {} for {}, which {}'s blocks do not divide", columns, name, stored->type);
    }
    return type.encoding;
  }

  std::string describe_unused(const std::string& name) const override {
    return fmt::format("{} ({})", name, transformers_name(family_, name));
  }

 private:
  gguf::Rows rows_at(const Location& place, const StoredTensor& stored, int64_t count) const {
    gguf::Rows rows{.first = place.how.part * count, .count = count};
    if (place.how.order == nullptr) return rows;
    rows.first = 0;
    const gguf::RowOrder order = place.how.order(config_, count);
    for (int64_t row = 0; row < count; ++row) {
      const int64_t found = order(row);
      if (found >= count * place.how.parts)
        fail("{} has {} rows, which do not form whole heads", stored.describe(), count);
      rows.order.push_back(static_cast<int32_t>(found));
    }
    return rows;
  }

  const gguf::Family& family_;
  Config config_;  // The file's own, which says how its tensors lie.
  DType dtype_;
};

}  // namespace

Source open_gguf(const std::filesystem::path& path, const CheckpointOptions& options) {
  gguf::Contents contents = gguf::read_model(path, !options.dummy_weights);
  const Config metadata(contents.metadata, path.string());
  TensorStore store(path.string());
  for (const StoredTensor& tensor : contents.tensors) store.add(tensor.name, tensor);
  const gguf::Family& family = gguf::find_family(metadata, store);
  const Config translated = gguf::translate_config(family, metadata, store);

  const Encoding& dominant = gguf::find_type(store.dominant_type())->encoding;
  const bool dense = dominant.kind == EncodingKind::dense;
  const DType dtype = dense ? dominant.element : DType::f16;
  Source source = {.config = modern_config(translated, options.config_overrides, dtype),
                   .generation_config = gguf::translate_generation_config(metadata),
                   .gguf_metadata = contents.metadata,
                   .store = std::move(store),
                   .importer = std::make_unique<GgufImporter>(family, translated, dtype),
                   .quantization = dense ? "" : fmt::format("gguf ({})", dominant.name),
                   .quantization_names = {"gguf", lower_case(std::string(dominant.name))}};
  gguf::add_projector(source, path, options);
  return source;
}

}  // namespace quire
