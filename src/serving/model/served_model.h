#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "serving/model/engine_set.h"
#include "serving/model/generation_defaults.h"
#include "serving/model/model_options.h"
#include "serving/model/model_text.h"
#include "serving/pooling/pooling_settings.h"
#include "serving/requests/admission.h"
#include "serving/requests/common_stores.h"
#include "serving/requests/ignored_fields.h"
#include "serving/requests/seed_source.h"

namespace quire {

class AdapterRegistry;
class MemoryPlanner;
class ModelMedia;
struct MemoryNeeds;
struct SpeechSettings;

// Loads the parts of one model, in order, and holds them. Any thread may call it. It must outlive its generations.
class ServedModel {
 public:
  explicit ServedModel(const ModelOptions& options);
  // Reads all but the weights. Only plan() and load() may then be called, until load() has been.
  ServedModel(ModelOptions options, std::shared_ptr<CommonStores> stores);
  ~ServedModel();

  MemoryNeeds plan(MemoryPlanner& planner) const;
  // `cache_bytes` stands in for a --kv-cache-memory-bytes that was not given.
  void load(std::optional<size_t> cache_bytes);

  const ModelOptions& options() const { return options_; }
  const std::string& name() const { return options_.served_model_names.front(); }
  const std::string& architecture() const { return architecture_; }
  bool is_gguf() const { return is_gguf_; }
  const EngineInfo& info() const { return engines_->info(); }
  // A reply's system_fingerprint. `adapter` may be null.
  std::string fingerprint(int engine, const Adapter* adapter) const;
  const std::string& fingerprint() const { return fingerprints_.front(); }  // Of the first engine, with no adapter.

  EngineSet& engines() { return *engines_; }
  const EngineSet& engines() const { return *engines_; }
  ModelText& text() { return *text_; }
  const ModelText& text() const { return *text_; }
  const ModelMedia& media() const { return *media_; }
  AdapterRegistry& adapters() const { return *adapters_; }
  Admission& admission() { return *admission_; }
  SeedSource& seeds() { return seeds_; }
  CommonStores& stores() const { return *stores_; }
  ResponseStore& responses() const { return stores_->responses; }
  IgnoredFields& ignored_fields() { return ignored_fields_; }

  const GenerationDefaults& defaults() const { return defaults_; }  // Of a model that generates.
  const PoolingSettings& pooling() const { return pooling_; }       // Of one that embeds or classifies.
  bool transcribes() const { return speech_ != nullptr; }
  const SpeechSettings& speech() const;  // Fails unless the model transcribes.

 private:
  ModelOptions options_;
  SeedSource seeds_;
  std::shared_ptr<CommonStores> stores_;
  std::unique_ptr<Checkpoint> checkpoint_;  // Until the weights are loaded.
  std::string architecture_;
  bool is_gguf_ = false;
  IgnoredFields ignored_fields_;
  GenerationDefaults defaults_;
  PoolingSettings pooling_;
  std::unique_ptr<SpeechSettings> speech_;
  std::vector<std::string> fingerprints_;  // For each engine.
  std::optional<ModelText> text_;
  std::unique_ptr<ModelMedia> media_;
  std::optional<Admission> admission_;
  std::unique_ptr<AdapterRegistry> adapters_;
  std::optional<EngineSet> engines_;  // Last, so that their threads end first.
};

}  // namespace quire
