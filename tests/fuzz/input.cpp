#include "fuzz/input.h"

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "base/log.h"

namespace quire::fuzz {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  fs::path folder = fs::temp_directory_path() / fmt::format("quire-fuzz-{}", getpid());

  Scratch() { fs::create_directories(folder); }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
};

}  // namespace

std::string_view Input::operator[](std::string_view name) const {
  const std::string heading = fmt::format("==> {} <==\n", name);
  const size_t start = bytes_.find(heading);
  if (start == std::string_view::npos) return "";
  const std::string_view rest = bytes_.substr(start + heading.size());
  return rest.substr(0, rest.find("\n==> "));
}

fs::path Input::write(std::initializer_list<std::string_view> names) const {
  static const Scratch scratch;
  for (const std::string_view name : names) {
    fs::remove(scratch.folder / name);
    const std::string_view part = (*this)[name];
    if (!part.empty()) std::ofstream(scratch.folder / name, std::ios::binary) << part;
  }
  return scratch.folder;
}

void require(bool holds, std::string_view what, std::string_view detail) {
  if (holds) return;
  log_error("{}: {}", what, detail);
  std::abort();
}

}  // namespace quire::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quire;
  set_log_level(LogLevel::error);
  fuzz::accepted([&] { fuzz::run(fuzz::Input({reinterpret_cast<const char*>(data), size})); });
  return 0;
}
