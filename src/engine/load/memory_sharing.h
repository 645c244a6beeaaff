#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"

// How several models of one process divide a device's memory.
namespace quire {

struct MemoryNeeds {
  std::string device;       // Models with the same one share its budget.
  size_t budget = 0;        // What they may take together.
  bool is_on_host = false;  // The system and the mapped files then keep half of what the weights leave.
  size_t fixed = 0;         // The weights and the working space.
  size_t least_cache = 0;   // For the context that it would have alone.
  size_t most_cache = 0;    // The cache that it would have alone.
};

class MemoryPlanner {
 public:
  // Reads no weight. Fails where the model would not fit even alone. A device's budget is read when its first model is
  // planned, so it does not shrink as models load.
  MemoryNeeds plan(Checkpoint& checkpoint, const EngineOptions& options);

 private:
  std::map<std::string, DeviceMemory> memory_;
};

// Whether these models, all on one device, can each have the context that they would have alone.
bool fit_together(std::span<const MemoryNeeds> models);

// The bytes of each one's cache. Whole contexts come first, the smallest first. What remains is divided evenly, and
// `more_to_come` shares of it are left free. Fails where not even the weights fit.
std::vector<size_t> share_caches(std::span<const MemoryNeeds> models, int more_to_come = 0);

}  // namespace quire
