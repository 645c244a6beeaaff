#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/info.h"
#include "media/fetch/fetch.h"
#include "media/processors/processor.h"
#include "serving/input/field.h"
#include "serving/media/medium_cache.h"
#include "serving/model/model_options.h"
#include "serving/model/model_text.h"
#include "serving/requests/request_memory.h"

namespace quire {

// A model's processors under one request's settings.
struct ProcessorSet {
  std::vector<MediumProcessor> processors;
  std::string identity;

  const MediumProcessor& of(Modality modality) const;
};

// What turns a model's images, video and sound into its encoder's input. Any thread may call its const members.
class ModelMedia {
 public:
  // Comes before the engines, and tells them through `options` what to load.
  ModelMedia(const Checkpoint& checkpoint, const ModelText& text, ModelOptions& options);
  // Comes after them. `memory` must outlive every request.
  void start(const EngineInfo& engine, RequestMemory& memory);

  // One for each modality that both a processor and the engine take, and that no limit turns off.
  std::span<const MediumPlaceholder> placeholders() const { return placeholders_; }
  bool takes(Modality modality) const;
  int limit_of(Modality modality) const { return limits_.at(static_cast<size_t>(modality)); }
  // `changes` is a request's `mm_processor_kwargs`. Only for a model with placeholders.
  ProcessorSet processors(const Field& changes) const;
  // Everything here that changes a reply, as text for a fingerprint to hash.
  std::string identity() const { return placeholders_.empty() ? "" : own_.identity; }

  const MediaFetcher& fetcher() const { return fetcher_; }
  MediumCache& cache() const { return cache_; }
  RequestMemory& memory() const { return *memory_; }

 private:
  void read_processors(const Checkpoint& checkpoint, const MediaOptions& options);

  const ModelText& text_;
  bool trusts_requests_;
  std::array<int, 3> limits_;
  MediaFetcher fetcher_;
  mutable MediumCache cache_;
  std::optional<ProcessorSettings> settings_;
  ProcessorSet own_;
  std::vector<MediumPlaceholder> placeholders_;
  RequestMemory* memory_ = nullptr;
};

std::optional<Modality> modality_named(std::string_view name);

}  // namespace quire
