#pragma once

#include "serving/model/model_options.h"
#include "serving/requests/request_memory.h"
#include "serving/requests/response_store.h"

namespace quire {

// What all the models of a server share, and what outlasts the unloading of each.
struct CommonStores {
  explicit CommonStores(const ModelOptions& options)
      : memory(options.max_request_memory), responses(options.responses_store_bytes, options.responses_store_seconds) {}

  RequestMemory memory;
  ResponseStore responses;
};

}  // namespace quire
