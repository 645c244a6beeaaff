#pragma once

#include <string>

#include "checkpoint/config/config.h"
#include "checkpoint/safetensors/schemes.h"
#include "checkpoint/tensors/store.h"

namespace quire::safetensors {

// MiMo-V2-Flash was quantised to FP8 in shards, each with its keys' rows and then its values' in one matrix. Where a
// shard's keys end inside a block of scales, the first rows of its values therefore take the keys' last scales.
// Gives the k_proj or v_proj `name` of such a layer, and null for any other matrix.
TensorPtr take_sharded_heads(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                             const Config& config, const Quantization& quantization);

}  // namespace quire::safetensors
