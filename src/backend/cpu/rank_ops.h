#pragma once

#include "backend/cpu/kernel.h"

namespace quire::cpu {

std::unique_ptr<Kernel> make_combine(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_handover(const Op& op, Setup& setup);

}  // namespace quire::cpu
