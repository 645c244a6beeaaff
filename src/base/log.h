#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace quire {

enum class LogLevel { debug, info, warning, error };

void set_log_level(LogLevel level);

// Writes one line to standard error. Control characters in `message` are escaped, so users' text cannot forge a line.
void log_line(LogLevel level, std::string_view message);

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::error, fmt::format(format, std::forward<Args>(args)...));
}

// "1.50 GiB", "12.0 MiB"
std::string format_bytes(size_t bytes);

}  // namespace quire
