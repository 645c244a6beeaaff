#pragma once

#include <vector>

#include "serving/generation/generation_request.h"
#include "serving/model/served_model.h"

namespace quire {

// The logits rules of the model's plugins that take part in this request. Whatever one throws, or gets wrong, becomes
// an Error that names it.
std::vector<LogitsRule> start_rules(const ServedModel& model, const GenerationRequest& request);

}  // namespace quire
