#pragma once

#include <string>

#include "checkpoint/safetensors/schemes.h"
#include "checkpoint/tensors/store.h"

// DeepSeek-V4 is published under the names of its maker's own code, with FP4 experts in a checkpoint that says FP8.
namespace quire::deepseek {

bool is_v4(const Config& config);

// The same tensors, under the names that the family asks for, whether the maker or transformers saved them.
TensorStore with_transformers_names(const TensorStore& store);

// Adds what the quantisation config leaves unsaid. `store` has been renamed, and is empty for dummy weights.
void complete_quantization(const Config& config, const TensorStore& store, safetensors::Quantization& quantization);

}  // namespace quire::deepseek
