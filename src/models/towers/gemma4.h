#pragma once

#include "models/towers/tower.h"

// What Gemma 4's towers for images and for sound share.
namespace quire {

// The matrix `scope.linear`, between the scope's bounds on its input and its output if `is_clipped`.
Value clipped_linear(const Scope& scope, Value x, int outputs, bool is_clipped);

// The model's embeddings for each layer are those of the padding token wherever a medium lies.
void pad_placeholders(const Config& config, Tower& tower);

}  // namespace quire
