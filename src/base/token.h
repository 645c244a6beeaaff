#pragma once

#include <cstdint>

namespace quire {

using TokenId = int32_t;

}  // namespace quire
