#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/checkpoint.h"

namespace quire::fuzz {

// Adds zeros to a file of weights, so that an input need hold only its header.
void pad_weights(const std::filesystem::path& file);

// Decodes the first and the last row.
TensorPtr read_matrix(Checkpoint& checkpoint, const std::string& name, int64_t rows, int64_t columns, MatrixRole role);

// Records the model as loading does, and `with_weights` reads each tensor that it asks for.
void read_model(Checkpoint& checkpoint, bool with_weights = true);

}  // namespace quire::fuzz
