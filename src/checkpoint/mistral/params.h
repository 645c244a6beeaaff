#pragma once

#include <filesystem>

#include "checkpoint/config/config.h"

namespace quire::mistral {

// The folder's params.json as transformers' config. Fails on a setting that has no translation.
Config read_params(const std::filesystem::path& folder);

// transformers reads Mistral Small 4's config.json as asking for DeepSeek's scaling of attention scores, which the
// model was not trained with. A params.json in `folder` settles that.
Config with_makers_scale(Config config, const std::filesystem::path& folder);

}  // namespace quire::mistral
