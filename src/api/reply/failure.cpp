#include "api/reply/failure.h"

#include <new>

#include "serving/input/json_writer.h"

namespace quire::api {
namespace {

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid:
    case ErrorKind::unsupported:
      return 400;
    case ErrorKind::not_found:
      return 404;
    case ErrorKind::exhausted:
      return 503;
    case ErrorKind::internal:
      break;
  }
  return 500;
}

std::string_view error_type(int status, Protocol protocol) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status < 500) return "invalid_request_error";
  if (protocol == Protocol::openai) return "server_error";
  return status == 503 ? "overloaded_error" : "api_error";
}

Failure failure_of(const Error& error) {
  Failure failure{status_of(error.kind()), error.what()};
  if (const auto* named = dynamic_cast<const RequestError*>(&error)) {
    failure = {failure.status, failure.message, named->param(), named->code(), named->reason()};
  }
  if (failure.status >= 500) {
    failure.reason.clear();
  } else if (failure.reason.empty()) {
    failure.reason = !failure.code.empty()    ? failure.code
                     : !failure.param.empty() ? reason_without_text(failure.param, "is refused", {})
                                              : "only the reply gives the cause, since it may quote the request";
  }
  return failure;
}

}  // namespace

Failure to_failure(const std::exception& error) {
  if (const auto* ours = dynamic_cast<const Error*>(&error)) return failure_of(*ours);
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return {503, "the server is out of memory"};
  return {500, error.what()};
}

std::string error_body(const Failure& failure, Protocol protocol) {
  std::string body;
  JsonWriter json(body);
  json.begin_object();
  if (protocol == Protocol::ollama) {
    json.member("error", failure.message).end_object();
    return body;
  }
  if (protocol == Protocol::anthropic) {
    // Anthropic's clients shorten the conversation when they see these words.
    const char* lead = failure.code == kContextLengthExceeded ? "prompt is too long: " : "";
    json.member("type", "error").begin_object("error").member("message", lead + failure.message);
  } else {
    json.begin_object("error").member("message", failure.message);
    json.text_or_null("param", failure.param).text_or_null("code", failure.code);
  }
  json.member("type", error_type(failure.status, protocol)).end_object().end_object();
  return body;
}

}  // namespace quire::api
