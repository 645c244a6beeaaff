#pragma once

#include "program/builder.h"

namespace quire {

// Each records its model and returns the logits.
Value llama(Builder& b, const Config& c);
Value qwen2(Builder& b, const Config& c);
Value qwen3(Builder& b, const Config& c);
Value gpt2(Builder& b, const Config& c);

}  // namespace quire
