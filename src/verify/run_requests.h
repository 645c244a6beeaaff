#pragma once

#include <vector>

#include "engine/engine.h"

namespace quire {

// Runs the requests, which all reach the scheduler in the same step, and joins each one's updates.
std::vector<Update> run_requests(Engine& engine, std::vector<Request> requests);

inline Update run_request(Engine& engine, Request request) {
  return run_requests(engine, {std::move(request)}).front();
}

void append_update(Update& joined, Update next);

}  // namespace quire
