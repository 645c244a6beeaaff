#pragma once

#include "program/builder.h"

namespace quire {

// Each token's rotations for heads of `head_size`, as the config's `rope_parameters` say. Layers share the result.
Value rope(Builder& builder, const Config& config, int head_size);

}  // namespace quire
