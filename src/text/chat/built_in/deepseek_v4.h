#pragma once

#include <string>

namespace quire {

// DeepSeek-V4 defines its prompts in Python, and comes with no template. This is a Jinja one that gives the same text.
std::string deepseek_v4_template();

}  // namespace quire
