#include "backend/module.h"

#include "backend/cuda/backend.h"
#include "base/terminal/log_sink.h"

namespace quire::cuda {

extern "C" [[gnu::visibility("default")]] void quire_open_module(const BackendOptions& options, int device_index,
                                                                 LogLine log, Backend& backend) {
  set_log_sink(log);
  backend = open(options, device_index);
}

static_assert(std::is_same_v<decltype(&quire_open_module), ModuleEntry>);

}  // namespace quire::cuda
