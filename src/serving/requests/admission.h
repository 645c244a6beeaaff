#pragma once

#include <cstdint>
#include <mutex>

#include "serving/model/engine_set.h"
#include "serving/model/model_options.h"
#include "serving/requests/request_memory.h"

namespace quire {

// Bounds the work that is open at once. Any thread may call it.
class Admission {
 public:
  // All three must outlive it.
  Admission(const ModelOptions& options, const EngineSet& engines, RequestMemory& memory)
      : options_(options), engines_(engines), memory_(memory) {}

  // Counts the choices as open and their prompts' tokens as queued, or fails with ErrorKind::exhausted.
  void admit(int engine, int choices, int64_t tokens);
  void release(int choices, int64_t tokens);

  RequestMemory& memory() { return memory_; }

 private:
  const ModelOptions& options_;
  const EngineSet& engines_;
  RequestMemory& memory_;
  std::mutex mutex_;  // Guards the next two.
  int open_choices_ = 0;
  int64_t queued_tokens_ = 0;
};

}  // namespace quire
