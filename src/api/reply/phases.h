#pragma once

#include <algorithm>

#include "serving/generation/generation.h"

namespace quire::api {

// How long a choice that has just ended took. No time is zero, since clients divide by them.
struct Phases {
  Phases(const Generation& generation, int choice) {
    const RequestStats& stats = generation.stats(choice);
    const Clock::time_point now = Clock::now();
    const auto or_now = [&](Clock::time_point time) { return time == Clock::time_point() ? now : time; };
    const auto between = [](Clock::time_point from, Clock::time_point to) {
      return std::max(to - from, Clock::duration(1));
    };
    waiting = between(generation.received(), or_now(stats.first_scheduled));
    prefill = between(or_now(stats.first_scheduled), or_now(stats.first_token));
    decode = between(or_now(stats.first_token), now);
  }

  std::chrono::nanoseconds waiting;  // For the model to load, and in the queue.
  std::chrono::nanoseconds prefill;
  std::chrono::nanoseconds decode;
};

}  // namespace quire::api
