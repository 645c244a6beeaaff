#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include "base/terminal/log_queue.h"
#include "base/terminal/log_sink.h"
#include "base/terminal/printable.h"

namespace quire {
namespace {

std::mutex sink_mutex;
std::function<void(LogLevel, const std::string&)> own_sink;
LogQueue* queue = nullptr;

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

void detach_log_from_reader() {
  std::signal(SIGPIPE, SIG_IGN);
  // A file has no reader to wait for, and written at once it has every line up to a crash.
  if (struct stat status{}; fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode)) return;
  const std::lock_guard lock(sink_mutex);
  queue = new LogQueue([&out = logger()](const LogQueue::Line& line) {
    out.log(line.time, {}, to_spdlog(line.level), spdlog::string_view_t(line.text));
  });
  // The rest of an exit would wait for the stream that the stuck thread has locked.
  const auto flush = [](int status, void* /*argument*/) {
    if (!queue->flush(std::chrono::seconds(1))) std::_Exit(status);
  };
  on_exit(flush, nullptr);
}

void log_line(LogLevel level, std::string_view message) {
  const std::string line = printable(message);
  std::unique_lock lock(sink_mutex);
  if (own_sink) {
    own_sink(level, line);
  } else if (queue != nullptr) {
    if (!logger().should_log(to_spdlog(level))) return;
    lock.unlock();
    queue->push(level, line);
    // An error may be the last thing before an abort.
    if (level == LogLevel::error) queue->flush(std::chrono::milliseconds(50));
  } else {
    logger().log(to_spdlog(level), spdlog::string_view_t(line));
  }
}

std::string format_bytes(size_t bytes) {
  const auto mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes) : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace quire
