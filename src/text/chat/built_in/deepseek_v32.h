#pragma once

#include <string>

namespace quire {

// DeepSeek-V3.2 defines its prompts in Python, and comes with no template. This is a Jinja one that gives the same
// text.
std::string deepseek_v32_template();

}  // namespace quire
