#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "engine/info.h"
#include "engine/options.h"
#include "engine/request.h"

namespace quire {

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
