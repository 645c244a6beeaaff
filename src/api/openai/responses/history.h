#pragma once

#include <string>
#include <vector>

#include "api/endpoints.h"
#include "serving/requests/request_memory.h"
#include "serving/requests/response_store.h"

namespace quire::api {

// All the items that a response reads: those of its `previous_response_id`, and then its `input`, with the items that
// references stand for.
class History {
 public:
  History(ServedModel& model, Body& body, const Call& call);

  const std::vector<Field>& items() const { return items_; }
  // The same as they are stored and listed. Call it once they have been read, and so checked.
  StoredItems to_store() const;

 private:
  MemoryLease held_;  // For the stored items, since the server counts only the bytes that a request brings.
  std::vector<Field> items_;
  StoredItems stored_;  // For each item, or null where the request brought it.
};

// The message for an id that the store does not have. `what` is "response" or "item".
std::string not_stored(const ResponseStore& store, std::string_view param, std::string_view what, std::string_view id);

}  // namespace quire::api
