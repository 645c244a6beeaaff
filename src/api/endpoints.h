#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "api/reply/reply.h"
#include "api/target.h"
#include "serving/model/model_source.h"

namespace quire::api {

// What a /render route gives in place of a reply: its one prompt's tokens, or a list for each prompt.
enum class Rendering { none, object, list };

struct Call {
  std::string request_id;  // Empty: the body's `request_id`, or a new one.
  Wake wake;               // Called when the reply has more to poll.
  Clock::time_point received = Clock::now();
  std::optional<int> engine;  // Of several, the one that must answer. Unset: the dispatcher's choice.
  Rendering rendering = Rendering::none;
  std::shared_ptr<const Adapter> adapter;  // Set by answer(), where the body's `model` names one.
  // Tells the holders of different API keys apart, and is no key itself. Empty where no key is needed.
  std::string caller;
  std::string parameter;  // What stood for the "{id}" of the endpoint's path, decoded.
  Query query;
  // These two last only until the handler returns. answer() sets the body.
  std::string_view content_type;
  std::string_view raw_body;
  Tracer tracer;  // Null where the call is not traced.
  // A caller of the library gives a form's file here, and its other fields as JSON. It lasts as long as those two.
  std::optional<std::string_view> file;
};

// A handler of raw bodies reads Call::raw_body itself. It gets an empty Body, which it may replace with its own.
enum class BodyFormat { json, raw };

using ModelHandler = Reply (*)(ServedModel& model, Body& body, const Call& call);
// Of a route that concerns no one model, and so loads none.
using ServerHandler = Reply (*)(ModelSource& models, const Call& call);

struct Endpoint {
  std::string_view method;
  std::string_view path;  // It may have one parameter, such as "{id}", whose value may hold slashes.
  Protocol protocol;
  std::variant<ModelHandler, ServerHandler> handler;
  BodyFormat format = BodyFormat::json;
};

std::span<const Endpoint> endpoints();

// Quire's own.
std::string_view version();

// The endpoints at one path, which differ in their methods.
struct Route {
  std::vector<const Endpoint*> endpoints;
  std::string parameter;

  // Null where there is none.
  const Endpoint* taking(std::string_view method) const;
};

// Of the endpoints' paths that fit, one without a parameter wins, and then the one that leaves least to its parameter.
Route find_route(std::string_view path);

// The adapter that a body's `model` names, or null for the base model.
std::shared_ptr<const Adapter> adapter_named(const ServedModel& model, const std::string& name);

// An empty body passes for "{}". This may take seconds. Whatever goes wrong becomes the reply.
Reply answer(ServedModel& model, const Endpoint& endpoint, std::string_view body, Call call);
// Unset where the model is being loaded: call again once `models` has woken its owner.
std::optional<Reply> answer(ModelSource& models, const Endpoint& endpoint, std::string_view body, Call call);

}  // namespace quire::api
