#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <system_error>

#include "base/error.h"

namespace quire {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, int code) {
  fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::invalid, "cannot read {}: {}", path.string(),
       std::generic_category().message(code));
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) fail_to_read(path, EISDIR);
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail_to_read(path, errno);
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_read(path_, errno);
  struct stat status{};
  int code = fstat(descriptor, &status) == 0 ? 0 : errno;
  if (S_ISDIR(status.st_mode)) code = EISDIR;
  if (const auto size = static_cast<size_t>(status.st_size); code == 0 && size > 0) {
    void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (address == MAP_FAILED) {
      code = errno;
    } else {
      bytes_ = {static_cast<const std::byte*>(address), size};
    }
  }
  close(descriptor);
  if (code != 0) fail_to_read(path_, code);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> range) {
  const size_t into_page = reinterpret_cast<uintptr_t>(range.data()) % static_cast<size_t>(getpagesize());
  madvise(const_cast<std::byte*>(range.data() - into_page), range.size() + into_page, MADV_DONTNEED);
}

}  // namespace quire
