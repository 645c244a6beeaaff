#pragma once

#include <exception>
#include <string>

#include "serving/input/request_error.h"

namespace quire::api {

// Whose shape an error's body takes.
enum class Protocol { openai, anthropic, ollama };

// An error as a client sees it.
struct Failure {
  int status = 500;
  std::string message;
  std::string param;
  std::string code;
  std::string reason;  // Set where the message may quote the request.

  const std::string& for_log() const { return reason.empty() ? message : reason; }
};

Failure to_failure(const std::exception& error);
std::string error_body(const Failure& failure, Protocol protocol);

}  // namespace quire::api
