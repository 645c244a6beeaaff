#include "checkpoint/system.h"

#include <pwd.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "base/error.h"

namespace quire {
namespace {

std::filesystem::path home_folder() {
  if (const std::string home = environment("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "/";
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::filesystem::path environment_path(const char* name, const std::filesystem::path& otherwise) {
  const std::string value = environment(name);
  if (value.empty()) return otherwise;
  return value == "~" || value.starts_with("~/") ? home_folder().string() + value.substr(1) : value;
}

std::filesystem::path user_cache_folder() { return environment_path("XDG_CACHE_HOME", home_folder() / ".cache"); }

void replace_file(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  const std::filesystem::path draft = fmt::format("{}.{}.tmp", path.string(), gettid());
  std::ofstream file(draft, std::ios::binary);
  file << text;
  file.close();
  if (!file) {
    const std::error_code cause(errno, std::generic_category());
    unlink(draft.c_str());
    throw std::filesystem::filesystem_error("cannot write", path, cause);
  }
  std::filesystem::rename(draft, path);
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

std::string trimmed(const std::string& text) {
  constexpr const char* kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

bool is_hex(const std::string& text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace quire
