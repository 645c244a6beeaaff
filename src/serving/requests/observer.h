#pragma once

#include <functional>
#include <string_view>

#include "engine/request.h"

namespace quire {

struct FinishedChoice {
  std::string_view reason;  // "stop", "length", "abort" or "error"
  int prompt_tokens = 0;
  int generated_tokens = 0;
  int max_tokens = 0;
  RequestStats stats;
  Clock::time_point received;
  Clock::time_point last_update;
};

struct TracedRequest {
  std::string_view id;
  const Adapter* adapter = nullptr;
  const SamplingParams* sampling = nullptr;  // Null where it pools.
  int n = 1;
};

// Hears of the end of each choice of one request. It must neither wait nor throw.
using Tracer = std::function<void(const TracedRequest& request, const FinishedChoice& choice)>;

// Hears what happens to requests, on any thread.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void first_token(Clock::duration /*since_received*/) {}
  virtual void next_token(Clock::duration /*since_last*/) {}
  virtual void choice_finished(const FinishedChoice& /*choice*/) {}
  virtual void request_finished(int /*n*/, int /*longest_reply*/) {}
  // `limit` is "max_num_queued_reqs" or "max_num_queued_tokens".
  virtual void turned_away(std::string_view /*limit*/) {}
};

}  // namespace quire
