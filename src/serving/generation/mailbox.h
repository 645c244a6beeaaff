#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/engine.h"
#include "serving/requests/request_memory.h"

namespace quire {

// Says that there is something to poll. It runs on the engine's thread, so it must only pass the word on.
using Wake = std::function<void()>;

// A Wake for a caller that simply blocks.
class Doorbell {
 public:
  void ring();
  // Returns when it has rung since the last wait, or after `timeout`.
  void wait(Clock::duration timeout);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

// Carries the updates of one request's engine requests, each in a numbered slot, off the engine's thread. Destroying it
// cancels them, and `wake` is not called afterwards.
class Mailbox {
 public:
  struct Arrival {
    int slot = 0;
    Clock::time_point time;
    Update update;
  };

  // Where `bounded`, leaving more than kMaxUnreadBytes of tokens untaken cancels the requests. So does leaving more
  // than `unread` is granted.
  Mailbox(Engine& engine, int slots, bool bounded, Wake wake, MemoryLease unread = {});
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  void submit(int slot, Request request);
  void cancel(int slot);

  // Swaps what has arrived into `arrivals`. Fails where the bound was passed.
  void take(std::vector<Arrival>& arrivals);
  // What the next take() would give.
  size_t unread_bytes() const;
  // Calls `wake`, for an owner that has left work for its next turn.
  void wake() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace quire
