#include "base/modules/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace quire {

SharedLibrary::SharedLibrary(const char* soname, std::string_view what, std::string_view package)
    : soname_(soname), handle_(dlopen(soname, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(ErrorKind::unsupported, "{} (the package {}) is needed: {}", what, package, dlerror());
}

void* SharedLibrary::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr) fail(ErrorKind::unsupported, "{} lacks {}", soname_, name);
  return found;
}

}  // namespace quire
