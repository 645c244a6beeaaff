#include "base/terminal/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/terminal/printable.h"

namespace quire {

using namespace std::chrono_literals;

ProgressBar::ProgressBar(std::string label, uint64_t total, std::function<std::string(uint64_t)> format)
    : label_(std::move(label)),
      total_(total),
      format_(format ? std::move(format) : [](uint64_t amount) { return std::to_string(amount); }),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      shown_(std::chrono::steady_clock::now()) {}

ProgressBar::~ProgressBar() {
  if (on_terminal_) std::fputs("\x1b[K", stderr);
}

void ProgressBar::update(uint64_t done) {
  const auto now = std::chrono::steady_clock::now();
  if (now - shown_ < (on_terminal_ ? 100ms : 10s)) return;
  shown_ = now;
  const uint64_t percent = total_ == 0 ? 100 : std::min(done, total_) * 100 / total_;
  const std::string amounts = fmt::format("{}% ({} of {})", percent, format_(done), format_(total_));
  if (on_terminal_) {
    // The cursor goes back to the margin, so that a log line replaces the bar.
    fmt::print(stderr, "[{:<20}] {} {:.24}\x1b[K\r", std::string(percent / 5, '#'), amounts, printable(label_));
  } else {
    log_info("{}: {}", label_, amounts);
  }
}

}  // namespace quire
