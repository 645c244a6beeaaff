#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

#include "base/error.h"

namespace quire::fuzz {

// One input holds several named parts, each after a line "==> NAME <==".
class Input {
 public:
  explicit Input(std::string_view bytes) : bytes_(bytes) {}

  // Empty where there is no such part.
  std::string_view operator[](std::string_view name) const;

  // A folder that holds those of `names` that the input has, as files, and nothing else. The next call reuses it.
  std::filesystem::path write(std::initializer_list<std::string_view> names) const;

 private:
  std::string_view bytes_;
};

// Each target defines this. It may throw Error; any other exception is a finding.
void run(const Input& input);

// Ends the process unless `holds`.
void require(bool holds, std::string_view what, std::string_view detail = "");

// Whether `work` ended without refusing its input.
template <typename Work>
bool accepted(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    require(error.kind() != ErrorKind::internal, "bad input was reported as an internal error", error.what());
    return false;
  }
}

}  // namespace quire::fuzz
