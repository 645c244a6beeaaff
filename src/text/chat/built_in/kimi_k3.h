#pragma once

#include <string>

namespace quire {

// Moonshot defines Kimi-K3's prompts in Python. This is a Jinja template that gives the same text.
std::string kimi_k3_template();

}  // namespace quire
