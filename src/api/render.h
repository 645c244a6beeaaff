#pragma once

#include "api/endpoints.h"

namespace quire::api {

// Answers with the token ids that the request would run on, and runs nothing. A router hashes them to find a prefix.
Reply render(ServedModel& model, GenerationRequest request, Rendering shape);

// The /render route of a generating route. It reads and checks a body just as that route does.
template <auto kCreate, Rendering kShape = Rendering::object>
Reply rendered(ServedModel& model, Body& body, const Call& call) {
  Call own = call;
  own.rendering = kShape;
  return kCreate(model, body, own);
}

}  // namespace quire::api
