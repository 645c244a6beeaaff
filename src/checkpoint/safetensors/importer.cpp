#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/config/model_config.h"
#include "checkpoint/deepseek/weights.h"
#include "checkpoint/mistral/params.h"
#include "checkpoint/mistral/weights.h"
#include "checkpoint/model_files.h"
#include "checkpoint/safetensors/experts.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/safetensors/layouts.h"
#include "checkpoint/safetensors/ngram_shards.h"
#include "checkpoint/safetensors/sharded_scales.h"
#include "checkpoint/safetensors/tensors.h"
#include "checkpoint/source.h"
#include "checkpoint/tensors/arrange.h"

namespace quire {
namespace {

using safetensors::Layout;
using safetensors::Scheme;
using safetensors::StackedExpert;

bool is_gptq_or_awq(const Scheme& scheme) { return scheme.layout == Layout::gptq || scheme.layout == Layout::awq; }

class SafetensorsImporter final : public Importer {
 public:
  SafetensorsImporter(safetensors::Quantization quantization, Config config)
      : quantization_(std::move(quantization)), config_(std::move(config)) {}

  bool contains(const TensorStore& store, const std::string& name) const override {
    return !safetensors::find_codes(store, name).empty() || StackedExpert::find(store, name);
  }

  TensorPtr matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                   MatrixRole role) const override {
    if (TensorPtr heads = take_sharded_heads(store, name, rows, columns, config_, quantization_)) return heads;
    if (TensorPtr shard = safetensors::take_quantized_ngram_shard(store, name, rows, columns)) return shard;
    const std::optional<StackedExpert> expert = StackedExpert::find(store, name);
    if (!expert) return plain_matrix(store, name, rows, columns, role == MatrixRole::transposed_projection);
    TensorStore own = expert->take(store);
    TensorPtr whole = plain_matrix(own, expert->module() + ".weight", expert->fused() ? 2 * rows : rows, columns,
                                   expert->transposed(store));
    if (!expert->fused()) return whole;
    if (!interleaves_experts() && rows % whole->encoding().scale_rows == 0) {
      return slice_rows(std::move(whole), expert->half() * rows, rows);
    }
    return arrange_rows(name, {std::move(whole)}, rows, place_in_stack(*expert, rows));
  }

  std::vector<float> vector(TensorStore& store, const std::string& name, int64_t size) const override {
    if (has_spare_rates(name)) {
      std::vector<float> rates = plain_vector(store, name, std::max(size, store.take(name).count()));
      rates.resize(size);
      return rates;
    }
    const std::optional<StackedExpert> expert = StackedExpert::find(store, name);
    if (!expert) return plain_vector(store, name, size);
    TensorStore own = expert->take(store);
    std::vector<float> whole = plain_vector(own, expert->module() + ".bias", expert->fused() ? 2 * size : size);
    if (!expert->fused()) return whole;
    const auto place = place_in_stack(*expert, size);
    std::vector<float> half(size);
    for (int64_t i = 0; i < size; ++i) half[i] = whole[place(i).row];
    return half;
  }

  Encoding dummy_encoding(const TensorStore& /*store*/, const std::string& name, int64_t columns,
                          MatrixRole role) const override {
    const DType dtype = config_dtype(config_);
    const std::string module = module_of(name);
    const bool stays_dense = role == MatrixRole::table && !module.ends_with("lm_head");
    const Scheme* scheme = stays_dense ? nullptr : quantization_.scheme_for(module);
    if (scheme == nullptr || quantization_.ignores(module)) return dense_encoding(dtype);
    return encoding_of(*scheme, name, columns, is_gptq_or_awq(*scheme) ? DType::f16 : dtype);
  }

 private:
  TensorPtr plain_matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                         bool transposed) const {
    const std::string codes = safetensors::find_codes(store, name);
    const StoredTensor& stored = store.take(codes.empty() ? name : codes);
    if (const std::optional<DType> type = stored.float_type(); type && codes == name) {
      StoredTensor flat = stored;
      // A convolution's weight has a row for each output too, and a stack of tables is one long table.
      if (flat.shape.size() > 2 && (flat.shape.front() == rows || flat.shape.back() == columns) &&
          flat.count() == rows * columns) {
        flat.shape = {rows, columns};
      }
      flat.expect_shape(transposed ? Shape{columns, rows} : Shape{rows, columns});
      return safetensors::dense_tensor(name, flat, *type, transposed);
    }
    const Scheme* scheme = quantization_.scheme_for(module_of(name));
    if (scheme == nullptr) {
      fail(ErrorKind::unsupported, "{} has the type {}, but {} gives it no quantisation scheme", stored.describe(),
           stored.type, config_.origin());
    }
    const bool is_stacked_fp8 = scheme->layout == Layout::fp8 && name.find(".experts.") != std::string::npos;
    if (transposed && !is_gptq_or_awq(*scheme) && !is_stacked_fp8) {
      fail(ErrorKind::unsupported, "{} lies as [inputs][outputs], which Quire does not read in this {} scheme",
           stored.describe(), quantization_.method);
    }
    return safetensors::take_quantized(store, name, rows, columns, *scheme, transposed);
  }

  static std::vector<float> plain_vector(TensorStore& store, const std::string& name, int64_t size) {
    const StoredTensor& stored = store.take(name);
    stored.expect_count(size);
    return stored.floats();
  }

  // Kimi-K3 stores more decay rates than it has heads, and uses the first.
  bool has_spare_rates(const std::string& name) const {
    return name.ends_with(".A_log") && config_.text("hidden_act", "") == "situ";
  }

  bool interleaves_experts() const { return config_.text("model_type", "") == "gpt_oss"; }

  std::function<RowPlace(int64_t)> place_in_stack(const StackedExpert& expert, int64_t rows) const {
    const int64_t step = interleaves_experts() ? 2 : 1;
    const int64_t first = expert.half() * (interleaves_experts() ? 1 : rows);
    return [=](int64_t row) { return RowPlace{.row = first + row * step}; };
  }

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
  if (!options.mmproj.value_or("").empty())
    fail("--mmproj is for a GGUF model, but {} holds safetensors", folder.string());
  const Formats formats = choose_formats(list_folder(folder), options);
  const Config stored = formats.mistral_config
                            ? mistral::read_params(folder)
                            : mistral::with_makers_scale(read_config(folder / "config.json"), folder);
  TensorStore store =
      options.dummy_weights ? TensorStore(folder.string()) : safetensors::read_folder(folder, formats.mistral_weights);
  const Config config = modern_config(stored, options.config_overrides, dominant_dtype(store));
  safetensors::Quantization quantization = safetensors::read_quantization(config, folder);
  if (deepseek::is_v4(config)) {
    store = deepseek::with_transformers_names(store);
    deepseek::complete_quantization(config, store, quantization);
  }
  if (!quantization.method.empty()) skip_cache_scales(store);
  std::unique_ptr<Importer> importer = std::make_unique<SafetensorsImporter>(quantization, config);
  if (formats.mistral_weights) importer = mistral::with_halved_heads(std::move(importer), config);
  return {.config = config,
          .generation_config = read_optional_config(folder / "generation_config.json"),
          .folder = folder,
          .tokenizer_format = formats.tokenizer,
          .store = std::move(store),
          .importer = std::move(importer),
          .quantization = quantization.rules.empty() ? "" : quantization.method,
          .quantization_names = quantization.names,
          .interpretation = quantization.settings};
}

}  // namespace quire
