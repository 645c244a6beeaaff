#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace quire {

// Shows how far a long job is on standard error: as a bar at a terminal, and elsewhere as a log line every 10 s.
class ProgressBar {
 public:
  // `format` writes an amount: "12.0 MiB". Without one it is a bare number.
  ProgressBar(std::string label, uint64_t total, std::function<std::string(uint64_t)> format = {});
  // Erases the bar.
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // Cheap enough to call at every step.
  void update(uint64_t done);

 private:
  std::string label_;
  uint64_t total_;
  std::function<std::string(uint64_t)> format_;
  bool on_terminal_;
  std::chrono::steady_clock::time_point shown_;
};

}  // namespace quire
