#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/adapters/adapter.h"
#include "engine/info.h"
#include "serving/model/model_options.h"

namespace quire {

// The LoRA adapters that requests may name. Any thread may call it.
class AdapterRegistry {
 public:
  // Loads --lora-modules. Both arguments must outlive it.
  AdapterRegistry(const ModelOptions& options, const EngineInfo& info);

  // Finds what mistakes it can before the model is loaded. Gives the names in --lora-modules.
  static std::vector<std::string> check_options(const ModelOptions& options);

  // Where this fails, what was loaded stays.
  void load(const std::string& name, const std::string& path, bool may_replace);
  // Returns false if there is none. Open requests keep the adapter that they started with.
  bool unload(const std::string& name);

  // Null if there is none.
  std::shared_ptr<const Adapter> find(const std::string& name) const;
  std::vector<std::shared_ptr<const Adapter>> all() const;

 private:
  const ModelOptions& options_;
  const EngineInfo& info_;
  std::mutex loading_;        // Held while files are read, so it is never taken for a look-up.
  mutable std::mutex mutex_;  // Guards the next.
  std::map<std::string, std::shared_ptr<const Adapter>> adapters_;
};

// A reply's `model`.
inline const std::string& name_with(const std::string& base, const Adapter* adapter) {
  return adapter != nullptr ? adapter->name : base;
}

// A reply's system_fingerprint: the engine's, and the content of the adapter if there is one.
std::string fingerprint_with(const std::string& base, const Adapter* adapter);

}  // namespace quire
