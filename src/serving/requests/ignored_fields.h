#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace quire {

// Tells the log of requests' fields that have no effect. Any thread may call it.
class IgnoredFields {
 public:
  // Logs each name the first time that it is seen.
  void note(const std::vector<std::string>& names);

 private:
  std::mutex mutex_;
  std::set<std::string> noted_;
};

}  // namespace quire
