#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/load/memory_sharing.h"
#include "serving/generation/mailbox.h"
#include "serving/model/model_source.h"
#include "serving/registry/offers.h"

namespace quire {

// A server's models. One thread loads and unloads them, for the waiting requests in their order, so no other thread
// waits for a load. Any thread may call it.
class ModelRegistry {
  struct Entry;

 public:
  // Is told of each model, under the registry's lock, while no request of that model is open.
  class Watcher {
   public:
    virtual ~Watcher() = default;
    virtual void loaded(ServedModel& model) = 0;
    virtual void unloading(ServedModel& model) = 0;
  };

  // One request's view of the registry. It must outlive the request's reply, and the registry must outlive it.
  class Visit final : public ModelSource {
   public:
    // `wake` is called when take() has an answer that it did not have before.
    Visit(ModelRegistry& registry, Wake wake) : registry_(registry), wake_(std::move(wake)) {}
    ~Visit() override;
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

    ServedModel* take(std::string& name) override;
    std::vector<ModelCard> cards() override { return registry_.cards(); }
    CommonStores& stores() override { return registry_.stores(); }
    // Once take() has given a model.
    const std::string& model_name() const;

   private:
    friend class ModelRegistry;

    ModelRegistry& registry_;
    Wake wake_;
    std::shared_ptr<Entry> entry_;
    std::string name_;
    bool holds_ = false;
    std::optional<Error> failure_;
  };

  // Downloads and checks every named model, and loads as many as --models-max allows.
  explicit ModelRegistry(RegistryOptions options);
  ~ModelRegistry();

  CommonStores& stores() const { return *stores_; }
  std::vector<ModelCard> cards();
  // That of the first loaded engine that has stopped.
  std::optional<Error> failure() const;
  // Each stays loaded meanwhile, but this does not count as a use of it.
  void for_each_loaded(const std::function<void(ServedModel&)>& work);
  // Call it while no request is open. Null watches nothing.
  void watch(Watcher* watcher);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void load_named();
  void look_for_models();
  std::shared_ptr<Entry> find(std::string& name) const;
  std::shared_ptr<Entry> require(std::string& name);

  void run();
  void load(Entry& entry, Lock& lock);
  bool make_room(const Entry& entry, Lock& lock);
  std::vector<Entry*> in_the_way(const Entry& entry) const;
  std::vector<MemoryNeeds> needs_beside(const Entry& entry) const;
  int free_places() const;
  void unload(Entry& entry, Lock& lock);
  void answer_waiting(const Entry* failed, const std::optional<Error>& failure);

  const RegistryOptions options_;
  const std::shared_ptr<CommonStores> stores_;
  MemoryPlanner planner_;  // Only the loader's thread uses it, once that runs.

  mutable std::mutex mutex_;  // Guards all that follows, the entries and the visits.
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Entry>> entries_;
  std::list<Visit*> waiting_;
  Watcher* watcher_ = nullptr;
  bool stopping_ = false;

  std::thread loader_;
};

}  // namespace quire
