#pragma once

#include <filesystem>
#include <string_view>

namespace quire {

// Quire's other files are found from the one that holds this code: the command, libquire.so, or a program that links
// libquire.a. So a tree can be moved. Do not call these from a module.

// What to dlopen for a module such as "libquire_cuda.so": the one beside the holder, or in ../lib from it. Where there
// is neither it is the bare name, which the dynamic loader looks for.
std::filesystem::path module_path(std::string_view name);

// The `quire` command, for starting a worker. In a program that embeds Quire, /proc/self/exe is not it.
std::filesystem::path command_path();

}  // namespace quire
