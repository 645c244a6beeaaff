#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "engine/request.h"

namespace quire {

// What was resolved at load.
struct EngineInfo {
  std::string fingerprint;  // For one fingerprint, a token's logits depend on the tokens before it and nothing else.
  std::string device;
  DType dtype = DType::f32;
  DType cache_dtype = DType::f32;
  int vocabulary = 0;  // Rows of logits; a valid token id is below it.
  int max_model_len = 0;
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  int page_tokens = 0;
  int pages = 0;
  size_t page_bytes = 0;
  size_t weight_bytes = 0;
  bool prefix_caching = false;
};

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int used_pages = 0;  // Held by requests. Cached pages that nobody holds are free.

  // Totals since the start.
  uint64_t steps = 0;
  uint64_t prompt_tokens = 0;  // Cached ones included.
  uint64_t generated_tokens = 0;
  uint64_t cache_queried_tokens = 0;
  uint64_t cache_hit_tokens = 0;
  uint64_t preemptions = 0;
};

struct LoadedModel;

// Runs requests on one device, on a thread of its own. Any thread may call it.
class Engine {
 public:
  // Plans memory, logs the plan, and loads the weights. The checkpoint is not needed afterwards.
  Engine(Checkpoint& checkpoint, const EngineOptions& options);
  explicit Engine(LoadedModel model);
  // Cancels open requests.
  ~Engine();

  const EngineInfo& info() const;
  EngineStats stats() const;

  // Why the engine has stopped, if its device failed. Open and later requests then end with this error.
  std::optional<Error> failure() const;

  // Fails with ErrorKind::invalid, naming the field as the API spells it, where the request cannot run.
  void check(const Request& request) const;

  // Checks the request and queues it.
  RequestId submit(Request request);

  // Does nothing to a request that has finished.
  void cancel(RequestId id);

  // Forgets every cached prefix. Running requests keep their pages.
  void reset_prefix_cache();

  // Sets what is called, on the engine's thread, with each step's number of tokens.
  void observe_steps(std::function<void(int tokens)> observer);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace quire
