#include "text/grammar/work_budget.h"

#include <ctime>
#include <exception>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace quire::grammar {
namespace {

constexpr uint32_t kAllocationsPerClockReading = 64;

thread_local WorkBudget* current = nullptr;

WorkBudget::Seconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

WorkBudget::WorkBudget(Seconds time, std::string_view too_slow) : deadline_(thread_time() + time), too_slow_(too_slow) {
  current = this;
}

WorkBudget::~WorkBudget() { current = nullptr; }

WorkBudget::Seconds WorkBudget::time_left() const { return deadline_ - thread_time(); }

void WorkBudget::check() {
  if (current == nullptr || std::uncaught_exceptions() > 0) return;
  const bool too_large = current->bytes_ > kMaxBytes;
  if (!too_large && current->time_left().count() >= 0) return;
  // Making the error may allocate, which must not come back here.
  WorkBudget* const spent = std::exchange(current, nullptr);
  const Error error(ErrorKind::invalid, too_large
                                            ? "the grammar takes more than " + format_bytes(kMaxBytes) + " of memory"
                                            : std::string(spent->too_slow_));
  current = spent;
  throw Error(error);
}

void WorkBudget::count(int64_t bytes) {
  if (current == nullptr) return;
  current->bytes_ += bytes;
  if (bytes <= 0) return;
  if (current->bytes_ > kMaxBytes || ++current->allocations_ % kAllocationsPerClockReading == 0) check();
}

extern "C" void* quire_xgrammar_new(size_t bytes) {
  WorkBudget::count(static_cast<int64_t>(bytes));
  return ::operator new(bytes);
}

extern "C" void quire_xgrammar_delete(void* memory, size_t bytes) noexcept {
  WorkBudget::count(-static_cast<int64_t>(bytes));
  ::operator delete(memory);
}

}  // namespace quire::grammar
