#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/options.h"
#include "serving/registry/model_registry.h"

namespace quire::server {

class HttpServer {
 public:
  // Takes the port and reads the certificate. Clients that connect wait until `run`.
  explicit HttpServer(ServerOptions options);
  ~HttpServer();

  // "http://127.0.0.1:8000"
  std::string url() const;
  bool is_loopback() const;

  // Serves until SIGTERM, SIGHUP or SIGINT, and then until open requests finish, the shutdown timeout passes or a
  // second signal comes. It calls `ready` once signals are caught. Fails if an engine does.
  void run(ModelRegistry& models, const std::function<void()>& ready);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quire::server
