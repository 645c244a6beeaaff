#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "serving/model/dispatcher.h"
#include "serving/requests/observer.h"

namespace quire {

// A model's engines, one for each of --data-parallel-size. Any thread may call it.
class EngineSet {
 public:
  // Loads each on the next GPU, or on its share of the CPU's threads.
  EngineSet(Checkpoint& checkpoint, const EngineOptions& options);

  int size() const { return static_cast<int>(engines_.size()); }
  Engine& operator[](int index) const { return *engines_[static_cast<size_t>(index)]; }
  auto begin() const { return engines_.begin(); }
  auto end() const { return engines_.end(); }

  // Chooses a request's engine.
  Dispatcher& dispatcher() { return *dispatcher_; }
  // Of the engine with the shortest context. On unlike devices, each engine has its own fingerprint and cache size.
  const EngineInfo& info() const { return *info_; }
  // That of the first engine that has stopped.
  std::optional<Error> failure() const;
  void reset_prefix_cache();

  // Call it while no request is open. Null observes nothing.
  void observe(int engine, Observer* observer);
  Observer& observer(int engine) const { return *observers_[static_cast<size_t>(engine)]; }

 private:
  Observer no_observer_;
  std::vector<Observer*> observers_;
  std::optional<Dispatcher> dispatcher_;
  const EngineInfo* info_ = nullptr;
  std::vector<std::unique_ptr<Engine>> engines_;
};

}  // namespace quire
