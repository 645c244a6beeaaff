#pragma once

#include <string>

#include "checkpoint/safetensors/schemes.h"
#include "checkpoint/store.h"

namespace quire::safetensors {

// "model.layers.0.mlp.up_proj" for that module's weight.
std::string module_of(const std::string& name);

// The stored tensor with the numbers of the matrix `name`, under any layout's spelling. Null if there is none.
const StoredTensor* find_codes(const TensorStore& store, const std::string& name);

// Consumes the stored tensors of the matrix `name`, and checks their types and shapes.
TensorPtr take_quantized(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                         const Scheme& scheme);

}  // namespace quire::safetensors
