#pragma once

#include <cstdint>

namespace quire {

// What a program's output rows are: logits over the vocabulary, hidden states, or logits over labels.
enum class Task : uint8_t { generate, embed, classify };

// Which of a prompt's output rows make its result. `each` keeps them all, one after another.
enum class Pooling : uint8_t { first, last, mean, each };

}  // namespace quire
