#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace quire {

enum class ErrorKind {
  invalid,      // The input is wrong: a request, a flag or a file.
  unsupported,  // The input is well formed, but Quire lacks what it asks for.
  not_found,
  exhausted,  // Memory, disk or a queue is full.
  internal,   // A device, the system or Quire itself failed.
};

// The one exception that Quire throws. Its message names the thing and the cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

// Fails with ErrorKind::invalid.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::invalid, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace quire
