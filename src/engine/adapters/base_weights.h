#pragma once

#include <vector>

#include "checkpoint/tensors/store.h"
#include "program/adapters.h"

// What loading an adapter needs to know of the base model's own matrices. Each reads the whole of one.
namespace quire {

// DoRA's gains: each of `magnitudes` over the length of that output's weights, with `matrices` added to them.
std::vector<float> dora_gains(const AdapterSite& site, const LowRank& matrices, std::vector<float> magnitudes);

// Whether `copy` holds the numbers of `matrix`, as far as their types can tell.
bool is_copy_of(const StoredTensor& copy, const Tensor& matrix);

}  // namespace quire
