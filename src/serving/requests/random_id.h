#pragma once

#include <cstdint>
#include <string>

namespace quire {

uint64_t random_bits();

// 32 hexadecimal digits.
std::string random_id();

}  // namespace quire
