#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/client/connection.h"

// The HTTP side of `quire bench serve`. Times are in seconds from the start of a run.
namespace quire::traffic {

using client::Connection;

struct Shot {
  std::string body;
  double due = 0;
};

struct Outcome {
  std::string error;  // Empty on success, and then there is at least one chunk.
  double sent = 0;
  std::vector<double> chunks;  // When each that carried output arrived.
  std::string text;
  std::optional<int> prompt_tokens;  // Both as the server's usage gave them.
  std::optional<int> output_tokens;
};

// Posts each shot when it is due and fewer than `concurrency` are open, and reads its stream. `progress` hears how many
// have ended. One thread does it all, so the client takes little from a server on the same machine.
std::vector<Outcome> fire(const Connection& connection, const std::string& url, std::span<const Shot> shots,
                          size_t concurrency, const std::function<void(size_t)>& progress);

}  // namespace quire::traffic
