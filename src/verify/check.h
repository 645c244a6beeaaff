#pragma once

#include <functional>
#include <string>

namespace quire::verify {

enum class Outcome { passed, failed, not_applicable };

struct Check {
  std::string group;  // "kernel", "sampling" or "model"
  std::string name;
  Outcome outcome = Outcome::failed;
  std::string detail;  // What ran, what differed, or why it does not apply.
};

// Hears each check as it ends.
using Listener = std::function<void(const Check&)>;

}  // namespace quire::verify
