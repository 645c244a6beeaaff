#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace quire {

std::string read_file(const std::filesystem::path& path);

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Drops `range` from this process's resident memory. It stays readable.
  static void release(std::span<const std::byte> range);

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
};

}  // namespace quire
