#include "base/error.h"
#include "base/log.h"
#include "checkpoint/model_config.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/safetensors/layouts.h"
#include "checkpoint/safetensors/tensors.h"
#include "checkpoint/source.h"

namespace quire {
namespace {

using safetensors::Layout;
using safetensors::Scheme;

bool is_gptq_or_awq(const Scheme& scheme) { return scheme.layout == Layout::gptq || scheme.layout == Layout::awq; }

class SafetensorsImporter final : public Importer {
 public:
  SafetensorsImporter(safetensors::Quantization quantization, Config config)
      : quantization_(std::move(quantization)), config_(std::move(config)) {}

  bool contains(const TensorStore& store, const std::string& name) const override {
    return safetensors::find_codes(store, name) != nullptr;
  }

  TensorPtr matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                   MatrixRole role) const override {
    const bool transposed = role == MatrixRole::transposed_projection;
    const StoredTensor* codes = safetensors::find_codes(store, name);
    const StoredTensor& stored = store.take(codes != nullptr ? codes->name : name);
    if (const std::optional<DType> type = stored.float_type(); type && stored.name == name) {
      stored.expect_shape(transposed ? Shape{columns, rows} : Shape{rows, columns});
      return safetensors::dense_tensor(name, stored, *type, transposed);
    }
    const Scheme* scheme = quantization_.scheme_for(safetensors::module_of(name));
    if (scheme == nullptr) {
      fail(ErrorKind::unsupported, "{} has the type {}, but {} gives it no quantisation scheme", stored.describe(),
           stored.type, config_.origin());
    }
    if (transposed && !is_gptq_or_awq(*scheme)) {
      fail(ErrorKind::unsupported, "{} is a Conv1D weight, which Quire reads quantised only from GPTQ and AWQ",
           stored.describe());
    }
    return safetensors::take_quantized(store, name, rows, columns, *scheme);
  }

  std::vector<float> vector(TensorStore& store, const std::string& name, int64_t size) const override {
    const StoredTensor& stored = store.take(name);
    stored.expect_shape({size});
    return stored.floats();
  }

  Encoding dummy_encoding(const TensorStore& /*store*/, const std::string& name, int64_t columns,
                          MatrixRole role) const override {
    const DType dtype = config_dtype(config_);
    const std::string module = safetensors::module_of(name);
    const bool is_embedding = role == MatrixRole::table && !module.ends_with("lm_head");
    const Scheme* scheme = is_embedding || quantization_.ignores(module) ? nullptr : quantization_.scheme_for(module);
    if (scheme == nullptr) return dense_encoding(dtype);
    return encoding_of(*scheme, name, columns, is_gptq_or_awq(*scheme) ? DType::f16 : dtype);
  }

 private:
  safetensors::Quantization quantization_;
  Config config_;
};

void skip_cache_scales(TensorStore& store) {
  size_t skipped = 0;
  for (const auto& [name, tensor] : store.tensors()) {
    for (const char* suffix :
         {".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale", ".k_zero_point", ".v_zero_point"}) {
      if (name.ends_with(suffix) && store.take_if_present(name) != nullptr) ++skipped;
    }
  }
  if (skipped != 0) log_info("the checkpoint's {} calibrated KV-cache scales are not used", skipped);
}

DType dominant_dtype(const TensorStore& store) {
  const std::string type = store.dominant_type();
  if (type.empty()) return DType::f32;
  return StoredTensor{.type = type}.float_type().value_or(DType::f16);
}

}  // namespace

Source open_safetensors(const std::filesystem::path& folder, const CheckpointOptions& options) {
  const Config stored = read_config(folder / "config.json");
  TensorStore store = options.dummy_weights ? TensorStore(folder.string()) : safetensors::read_folder(folder);
  const Config config = modern_config(stored, options.config_overrides, dominant_dtype(store));
  const safetensors::Quantization quantization = safetensors::read_quantization(config, folder);
  if (!quantization.method.empty()) skip_cache_scales(store);
  return {.config = config,
          .generation_config = read_optional_config(folder / "generation_config.json"),
          .folder = folder,
          .store = std::move(store),
          .importer = std::make_unique<SafetensorsImporter>(quantization, config),
          .quantization = quantization.rules.empty() ? "" : quantization.method,
          .quantization_names = quantization.names,
          .interpretation = quantization.settings};
}

}  // namespace quire
