#pragma once

#include <string_view>

namespace quire {

// A library that only some features need, so that Quire starts without it. It is never unloaded.
class SharedLibrary {
 public:
  // Fails where it is missing: "`what` (the package `package`) is needed: ...".
  SharedLibrary(const char* soname, std::string_view what, std::string_view package);

  void* symbol(const char* name) const;

 private:
  const char* soname_;
  void* handle_;
};

// Declares a member that points to the function `name`, in a struct that derives from SharedLibrary.
#define QUIRE_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(symbol(#name))

}  // namespace quire
