// Stands in for libFuzzer's main: runs a target once on each file in the folders that are named.

#include <fmt/core.h>

#include <cstdint>
#include <cstdio>
#include <span>

#include "base/files.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
  int inputs = 0;
  for (const char* folder : std::span(argv + 1, argv + argc)) {
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      fmt::print(stderr, "{}\n", file.path().string());
      const std::string bytes = quire::read_file(file.path());
      LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      ++inputs;
    }
  }
  return inputs > 0 ? 0 : 1;
}
