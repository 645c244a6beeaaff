#pragma once

#include <memory>

#include "serving/model/model_options.h"

namespace quire {

// As open_checkpoint(), but a hub model that Quire cannot run is refused before its weights are downloaded.
std::unique_ptr<Checkpoint> open_model(CheckpointOptions options);

// --served-model-name, or else the model's own name.
std::vector<std::string> served_names(const ModelOptions& options);

}  // namespace quire
