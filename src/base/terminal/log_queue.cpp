#include "base/terminal/log_queue.h"

#include <thread>
#include <utility>

namespace quire {
namespace {

constexpr size_t kMaxWaitingBytes = size_t{1} << 20;

}  // namespace

LogQueue::LogQueue(std::function<void(const Line&)> write) : write_(std::move(write)) {
  std::thread([this] { work(); }).detach();
}

void LogQueue::push(LogLevel level, std::string text) {
  const std::lock_guard lock(mutex_);
  // Once one is dropped, all are until the reader has caught up, so that the log has one gap and not many.
  if (dropped_ > 0 || bytes_ > kMaxWaitingBytes) {
    ++dropped_;
    return;
  }
  lines_.push_back({std::chrono::system_clock::now(), level, std::move(text)});
  bytes_ += sizeof(Line) + lines_.back().text.size();
  pushed_.notify_one();
}

bool LogQueue::flush(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return written_.wait_for(lock, patience, [this] { return lines_.empty(); });
}

void LogQueue::work() {
  for (std::unique_lock lock(mutex_);;) {
    pushed_.wait(lock, [this] { return !lines_.empty(); });
    const Line& line = lines_.front();
    lock.unlock();
    write_(line);
    lock.lock();
    bytes_ -= sizeof(Line) + line.text.size();
    lines_.pop_front();
    if (!lines_.empty()) continue;
    if (dropped_ > 0) {
      std::string text = fmt::format("{} lines were dropped, since the log's reader fell behind", dropped_);
      dropped_ = 0;
      bytes_ += sizeof(Line) + text.size();
      lines_.push_back({std::chrono::system_clock::now(), LogLevel::warning, std::move(text)});
    } else {
      written_.notify_all();
    }
  }
}

}  // namespace quire
