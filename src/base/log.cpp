#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>
#include <mutex>

#include "base/log_sink.h"
#include "base/printable.h"

namespace quire {
namespace {

std::mutex sink_mutex;
std::function<void(LogLevel, const std::string&)> own_sink;

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("quire", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%H:%M:%S %^%-7l%$ %v");
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

}  // namespace

void set_log_level(LogLevel level) { logger().set_level(to_spdlog(level)); }

void set_log_sink(std::function<void(LogLevel, const std::string&)> sink) {
  const std::lock_guard lock(sink_mutex);
  own_sink = std::move(sink);
}

void log_line(LogLevel level, std::string_view message) {
  const std::string line = printable(message);
  const std::lock_guard lock(sink_mutex);
  if (own_sink) {
    own_sink(level, line);
  } else {
    logger().log(to_spdlog(level), spdlog::string_view_t(line));
  }
}

std::string format_bytes(size_t bytes) {
  const auto mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes) : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace quire
