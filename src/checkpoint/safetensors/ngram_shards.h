#pragma once

#include <string>

#include "checkpoint/tensors/store.h"

namespace quire::safetensors {

// Qwen4's table of n-grams is stored in shards. In FP8 or NVFP4 they share one scale, and do not follow the scheme of
// the other matrices. Null where `name` is no such shard.
TensorPtr take_quantized_ngram_shard(TensorStore& store, const std::string& name, int64_t rows, int64_t columns);

}  // namespace quire::safetensors
