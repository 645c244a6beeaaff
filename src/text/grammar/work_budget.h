#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace quire::grammar {

// While it lives, XGrammar's work on this thread fails once it has taken too much time or memory. XGrammar has no way
// to be interrupted, so its allocations are redirected here (XGrammar.cmake), and those that are over throw.
class WorkBudget {
 public:
  using Seconds = std::chrono::duration<double>;
  static constexpr int64_t kMaxBytes = int64_t{512} << 20;

  // `time` is of the processor. `too_slow` is the error past it, and must outlive the budget.
  WorkBudget(Seconds time, std::string_view too_slow);
  ~WorkBudget();
  WorkBudget(const WorkBudget&) = delete;
  WorkBudget& operator=(const WorkBudget&) = delete;

  Seconds time_left() const;

  // Fails where this thread has a budget and has spent it. Quire's own long loops call it.
  static void check();

  // `bytes` is negative for what is freed.
  static void count(int64_t bytes);

 private:
  Seconds deadline_;
  std::string_view too_slow_;
  int64_t bytes_ = 0;
  uint32_t allocations_ = 0;
};

}  // namespace quire::grammar
