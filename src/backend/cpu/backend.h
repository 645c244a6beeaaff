#pragma once

#include "backend/open.h"

namespace quire::cpu {

Backend open(const BackendOptions& options);

}  // namespace quire::cpu
