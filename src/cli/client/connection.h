#pragma once

#include <string>
#include <vector>

// How commands talk to a server.
namespace quire::client {

struct Connection {
  std::vector<std::string> headers;  // "Name: value"
  bool verify_certificate = true;
};

// The body of a 200. Fails with ErrorKind::not_found on anything else.
std::string get(const Connection& connection, const std::string& url);

}  // namespace quire::client
