#include <dlfcn.h>

#include "base/error.h"
#include "base/modules/own_files.h"
#include "runtime/ranks/messenger.h"

namespace quire {

std::unique_ptr<Messenger> open_mpi(const std::vector<std::string>& command, int size) {
  // Open MPI's own plugins look for its symbols in the global scope. The module is never unloaded.
  void* module = dlopen(module_path("libquire_mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr) {
    fail(ErrorKind::not_found,
         "several ranks need Open MPI 4.1 (Debian's openmpi-bin), but its module does not load: {}", dlerror());
  }
  const auto entry = reinterpret_cast<MessengerEntry>(dlsym(module, kMessengerEntry));
  if (entry == nullptr) fail(ErrorKind::internal, "libquire_mpi.so is not Quire's MPI module: {}", dlerror());
  std::unique_ptr<Messenger> messenger;
  entry(command, size, messenger);
  return messenger;
}

}  // namespace quire
