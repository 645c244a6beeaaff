#include "serving/model/open_model.h"

#include "base/error.h"
#include "checkpoint/hub/find_model.h"
#include "checkpoint/hub/hub_name.h"
#include "models/family.h"

namespace quire {

std::unique_ptr<Checkpoint> open_model(CheckpointOptions options) {
  try {
    options.model = find_model(options, check_supported);
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot open {}: {}: {}", options.model, error.path1().string(), error.code().message());
  }
  return open_checkpoint(options);
}

std::vector<std::string> served_names(const ModelOptions& options) {
  return options.served_model_names.empty() ? std::vector{hub::plain_name(options.checkpoint.model)}
                                            : options.served_model_names;
}

}  // namespace quire
