#include "base/modules/own_files.h"

#include <dlfcn.h>
#include <link.h>

#include <optional>

#include "base/error.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

fs::path find_holder() noexcept {
  Dl_info info{};
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&find_holder), &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP);
  std::error_code ignored;
  return fs::canonical(map != nullptr && *map->l_name != '\0' ? map->l_name : "/proc/self/exe", ignored);
}

// Found at load, since the loader's name for a library may be relative to a working directory that later changes.
const fs::path kHolder = find_holder();

std::optional<fs::path> find_near(std::string_view sibling, std::string_view name) {
  if (kHolder.empty()) return std::nullopt;
  const fs::path folder = kHolder.parent_path();
  for (const fs::path& path : {folder / name, folder.parent_path() / sibling / name}) {
    if (std::error_code ignored; fs::is_regular_file(path, ignored)) return path;
  }
  return std::nullopt;
}

}  // namespace

fs::path module_path(std::string_view name) { return find_near("lib", name).value_or(name); }

fs::path command_path() {
  if (const std::optional<fs::path> path = find_near("bin", "quire")) return *path;
  fail(ErrorKind::not_found, "the `quire` command is neither beside {} nor in ../bin from it", kHolder.string());
}

}  // namespace quire
