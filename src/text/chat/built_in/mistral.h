#pragma once

#include <string>

#include "text/tokenizer/mistral_format.h"

namespace quire {

// Mistral defines its prompts in Python, in `mistral-common`. This is a Jinja template that gives the same tokens.
std::string mistral_template(const MistralFormat& format);

}  // namespace quire
