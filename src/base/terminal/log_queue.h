#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

#include "base/log.h"

namespace quire {

// Hands lines to a thread of its own, so that a reader who stops reading holds up nobody else. Past a megabyte of
// waiting lines, new ones are dropped, and a warning later says how many.
class LogQueue {
 public:
  struct Line {
    std::chrono::system_clock::time_point time;
    LogLevel level = LogLevel::info;
    std::string text;
  };

  explicit LogQueue(std::function<void(const Line&)> write);
  // Its thread may be stuck in a write for ever.
  ~LogQueue() = delete;

  void push(LogLevel level, std::string text);
  // Waits until all is written, or for `patience`. Says whether all was.
  bool flush(std::chrono::milliseconds patience);

 private:
  [[noreturn]] void work();

  std::function<void(const Line&)> write_;
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::condition_variable written_;
  std::deque<Line> lines_;  // The first is being written.
  size_t bytes_ = 0;
  size_t dropped_ = 0;
};

}  // namespace quire
