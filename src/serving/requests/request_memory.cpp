#include "serving/requests/request_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "runtime/host_resources.h"
#include "serving/input/request_error.h"

namespace quire {
namespace {

// A prompt of 200,000 tokens holds less, and so does a reply of 30,000.
constexpr size_t kLargeBytes = size_t{4} << 20;

size_t room_for_large(size_t limit) { return limit / 4 * 3; }
size_t room_for_new(size_t limit) { return limit / 8 * 7; }

}  // namespace

size_t RequestMemory::most_for_one() const { return room_for_large(limit_); }

void RequestMemory::check_fits(size_t bytes) const {
  if (bytes <= most_for_one()) return;
  const std::string message = fmt::format(
      "the request and its reply would hold {} of memory, and one request may hold {}, three quarters of "
      "--max-request-memory; ask for fewer choices, inputs or logprobs, or stream the reply",
      format_bytes(bytes), format_bytes(most_for_one()));
  throw RequestError(ErrorKind::invalid, message, {}, {}, message);
}

MemoryLease::MemoryLease(MemoryLease&& other) noexcept
    : memory_(other.memory_), bytes_(std::exchange(other.bytes_, 0)) {}

MemoryLease& MemoryLease::operator=(MemoryLease&& other) noexcept {
  std::swap(memory_, other.memory_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

void MemoryLease::admit(size_t bytes) { take(bytes, true); }

void MemoryLease::resize(size_t bytes) { take(bytes, false); }

void MemoryLease::shrink(size_t bytes) noexcept {
  if (bytes >= bytes_) return;
  if (memory_ != nullptr) memory_->used_ -= bytes_ - bytes;
  bytes_ = bytes;
}

void MemoryLease::take(size_t bytes, bool is_new) {
  if (bytes <= bytes_) return shrink(bytes);
  if (memory_ != nullptr) {
    memory_->check_fits(bytes);
    const size_t limit = memory_->limit_;
    const size_t room = bytes > kLargeBytes ? room_for_large(limit) : is_new ? room_for_new(limit) : limit;
    const size_t more = bytes - bytes_;
    size_t used = memory_->used_;
    do {
      if (used + more > room) {
        ++memory_->refusals_;
        fail(ErrorKind::exhausted,
             "the server is full: open requests hold {} of memory, this one needs {} more, and --max-request-memory "
             "is {}; try again later",
             format_bytes(used), format_bytes(more), format_bytes(limit));
      }
    } while (!memory_->used_.compare_exchange_weak(used, used + more));
  }
  bytes_ = bytes;
}

size_t default_request_memory() {
  constexpr size_t kLeast = size_t{256} << 20;
  constexpr size_t kMost = size_t{4} << 30;
  size_t usable = usable_memory().total;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) usable = std::min<size_t>(usable, limit.rlim_cur);
  }
  return std::clamp(usable / 8, kLeast, kMost);
}

}  // namespace quire
