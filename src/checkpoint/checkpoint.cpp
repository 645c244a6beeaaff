#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/digest.h"
#include "checkpoint/encodings/encodings.h"
#include "checkpoint/encodings/quantize.h"
#include "checkpoint/hub/find_model.h"
#include "checkpoint/model_files.h"
#include "checkpoint/source.h"
#include "checkpoint/system.h"
#include "checkpoint/tensors/names.h"
#include "checkpoint/tensors/random_tensor.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

// Random attention makes a text's tokens alike within a few layers, and they would then all choose the same experts.
// An embedding that outweighs what the layers add keeps them apart.
constexpr float kMixtureEmbeddingDeviation = 16.0F;

bool has_experts(const Config& config) {
  return config.has("num_experts") || config.has("num_local_experts") || config.has("n_routed_experts");
}

struct LoadTimeQuantization {
  std::string_view name;
  Encoding projections;
  std::optional<Encoding> tables;
};

// The output head is the matrix that suffers most from four bits, so q4_0 gives it eight.
constexpr LoadTimeQuantization kLoadTimeQuantizations[] = {
    {"fp8", encodings::fp8(ActivationScheme::fp8), std::nullopt},
    {"q8_0", encodings::kQ80, encodings::kQ80},
    {"q4_0", encodings::kQ40, encodings::kQ80},
};

// Null where the weights stay as they are stored.
const LoadTimeQuantization* resolve_quantization(const std::string& flag, const Source& source) {
  const std::string name = lower_case(flag);
  const std::vector<std::string>& agreeing = source.quantization_names;
  if (name.empty() || std::find(agreeing.begin(), agreeing.end(), name) != agreeing.end()) return nullptr;
  if (!source.quantization.empty()) {
    fail("--quantization {} does not match the checkpoint, which is already quantised with {}; leave the flag out",
         flag, source.quantization);
  }
  for (const LoadTimeQuantization& candidate : kLoadTimeQuantizations) {
    if (candidate.name != name) continue;
    log_info("quantising at load: projections to {}; the embedding and output head {}", candidate.projections.name,
             candidate.tables ? fmt::format("to {}", candidate.tables->name) : "stay as stored");
    return &candidate;
  }
  fail(ErrorKind::unsupported,
       "--quantization {} does not match the checkpoint, which is not quantised; at load Quire can quantise to fp8, "
       "q8_0 or q4_0",
       flag);
}

class OpenCheckpoint final : public Checkpoint {
 public:
  OpenCheckpoint(Source source, const CheckpointOptions& options)
      : source_(std::move(source)),
        plugins_(options.plugins),
        dummy_(options.dummy_weights),
        quantization_(resolve_quantization(options.quantization, source_)) {}

  const Config& config() const override { return source_.config; }
  const Config& generation_config() const override { return source_.generation_config; }
  const fs::path& folder() const override { return source_.folder; }
  FileFormat tokenizer_format() const override { return source_.tokenizer_format; }
  Plugins plugins() const override { return plugins_; }
  const Json* gguf_metadata() const override { return source_.gguf_metadata.get(); }

  bool contains(const std::string& name) const override {
    return !dummy_ && source_.importer->contains(source_.store, name);
  }

  TensorPtr matrix(const std::string& name, int64_t rows, int64_t columns, MatrixRole role) override {
    if (rows <= 0 || columns <= 0) fail("the config implies the empty shape [{}, {}] for {}", rows, columns, name);
    if (dummy_) {
      const Encoding stored = source_.importer->dummy_encoding(source_.store, name, columns, role);
      const Encoding encoding = loaded_encoding(name, stored, columns, role);
      if (name.ends_with("embed_tokens.weight") && has_experts(config())) {
        return random_tensor(name, rows, columns, encoding, kMixtureEmbeddingDeviation);
      }
      return random_tensor(name, rows, columns, encoding);
    }
    TensorPtr stored = source_.importer->matrix(source_.store, name, rows, columns, role);
    const Encoding encoding = loaded_encoding(name, stored->encoding(), columns, role);
    return encoding == stored->encoding() ? stored : quantize(stored, encoding);
  }

  std::vector<float> vector(const std::string& name, int64_t size) override {
    if (!dummy_) return source_.importer->vector(source_.store, name, size);
    std::vector<float> values = decode_all(*random_tensor(name, 1, size, dense_encoding(DType::f32)));
    if (name.ends_with("weight")) {
      for (float& value : values) value += 1.0F;
    }
    return values;
  }

  std::vector<int64_t> integers(const std::string& name, int64_t size) override {
    const StoredTensor* stored = dummy_ ? nullptr : source_.store.take_if_present(name);
    if (stored == nullptr) return {};
    stored->expect_type("I64");
    stored->expect_count(size);
    std::vector<int64_t> values(static_cast<size_t>(size));
    std::memcpy(values.data(), stored->bytes.data(), stored->bytes.size());
    return values;
  }

  std::vector<std::string> unused_tensors() const override {
    std::vector<std::string> names = dummy_ ? std::vector<std::string>() : source_.store.unused();
    for (std::string& name : names) name = source_.importer->describe_unused(name);
    return names;
  }

  std::string weights_digest() const override {
    if (dummy_) return digest_files({}, "dummy");
    return digest_files(source_.store.files(), source_.interpretation);
  }

 private:
  Encoding loaded_encoding(const std::string& name, const Encoding& stored, int64_t columns, MatrixRole role) {
    if (quantization_ == nullptr || stored.kind != EncodingKind::dense || is_router(module_of(name))) return stored;
    const Encoding wanted =
        role == MatrixRole::table ? quantization_->tables.value_or(stored) : quantization_->projections;
    if (wanted.block == 0 || columns % wanted.block == 0) return wanted;
    if (indivisible_widths_.insert(columns).second) {
      log_warning("{} and every other matrix with rows of {} stay in {}, since {}'s blocks of {} do not divide them",
                  name, columns, stored.name, wanted.name, wanted.block);
    }
    return stored;
  }

  Source source_;
  Plugins plugins_;
  bool dummy_;
  const LoadTimeQuantization* quantization_;
  std::set<int64_t> indivisible_widths_;
};

Source open_source(const fs::path& path, const CheckpointOptions& options) {
  if (!fs::is_directory(path)) {
    if (path.extension() == ".safetensors" || path.extension() == ".json") {
      fail("{} is one part of a model; name its folder instead", path.string());
    }
    return open_gguf(path, options);
  }
  const std::vector<std::string> names = list_folder(path);
  if (holds_only_gguf(names)) return open_gguf(path / choose_gguf(names, "", path.string()).front(), options);
  return open_safetensors(path, options);
}

}  // namespace

FileFormat parse_file_format(std::string_view name) {
  if (name == "auto") return FileFormat::automatic;
  if (name == "hf") return FileFormat::transformers;
  if (name == "mistral") return FileFormat::mistral;
  fail(ErrorKind::unsupported, "Quire lacks the format '{}'; it has auto, hf and mistral", name);
}

std::unique_ptr<Checkpoint> open_checkpoint(const CheckpointOptions& options) {
  try {
    const fs::path path = find_model(options);
    return std::make_unique<OpenCheckpoint>(open_source(path, options), options);
  } catch (const fs::filesystem_error& error) {
    fail("cannot open {}: {}: {}", options.model, error.path1().string(), error.code().message());
  }
}

}  // namespace quire
