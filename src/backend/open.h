#pragma once

#include <string>

#include "backend/compiler.h"

namespace quire {

struct BackendOptions {
  std::string device = "auto";  // auto, cpu, cuda or cuda:N
  int threads = 0;              // 0: as many as affinity and the cgroup's quota allow.
  std::string cpu_tier;         // Empty: the best that this CPU has.
  std::string kernel_level;     // Run an older card's kernels: "sm_75". Empty: the card's own.
};

// `auto` takes the first CUDA device where there is one, and otherwise logs why it takes the CPU.
Backend open_backend(const BackendOptions& options);

}  // namespace quire
