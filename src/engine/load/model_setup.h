#pragma once

#include <string>
#include <vector>

#include "engine/info.h"
#include "engine/media/setup.h"
#include "engine/options.h"
#include "engine/speculation/setup.h"
#include "models/family.h"
#include "runtime/compiler.h"

namespace quire {

// All that is decided about a model on a device before any weight is read.
struct ModelSetup {
  RecordedModel recorded;
  CompileOptions limits;
  ProgramNeeds needs;
  EngineInfo info;          // Without the fingerprint, and until fit_memory() with no pages.
  size_t budget_bytes = 0;  // Set by fit_memory().
  std::string description;  // Of the program without a drafter or towers, for the fingerprint.
  SpeculationSetup speculation;
  MediaSetup media;
};

ModelSetup set_up_model(Checkpoint& checkpoint, const EngineOptions& options, const Backend& backend);

// With those of its drafter and towers.
ProgramNeeds total_needs(const ModelSetup& setup);

// Sizes the cache, and shortens the context to it unless --max-model-len is given. Fails where the model does not fit.
void fit_memory(ModelSetup& setup, const EngineOptions& options, const Device& device);

// For people, a line at a time.
std::vector<std::string> describe(const ModelSetup& setup);

}  // namespace quire
