#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "api/endpoints.h"
#include "server/access/api_keys.h"
#include "server/http/body_gate.h"
#include "server/http/http_message.h"
#include "server/metrics/metrics.h"
#include "server/options.h"
#include "server/tracing/tracing.h"
#include "serving/registry/model_registry.h"

namespace quire::server {

// Beside the page and the API's endpoints. Only the last needs a key.
inline constexpr std::string_view kHealthRoute = "/health";
inline constexpr std::string_view kPingRoute = "/ping";
inline constexpr std::string_view kEngineProbeRoute = "/health_generate";
inline constexpr std::string_view kMetricsRoute = "/metrics";
inline constexpr std::string_view kLoadRoute = "/load";
inline constexpr std::string_view kOpenApiRoute = "/openapi.json";
inline constexpr std::array kOwnRoutes = {kHealthRoute,  kPingRoute, kEngineProbeRoute,
                                          kMetricsRoute, kLoadRoute, kOpenApiRoute};

// Decides what each request gets. Any thread may call it.
class Router {
 public:
  Router(ModelRegistry& models, const ServerOptions& options, const std::optional<TraceSettings>& traces);

  // The answer that a request's head alone decides: a refusal, or one that takes no work. It is quick.
  std::optional<HttpResponse> screen(const HttpRequest& request) const;
  // Answers a request that `screen` let through. This may take seconds. Unset where its model is being loaded: call
  // again, with the same visit, once that has woken its owner.
  std::optional<HttpResponse> handle(const HttpRequest& request, ModelRegistry::Visit& visit, Wake wake);
  HttpResponse refuse(const HttpRequest& request, const api::Failure& failure) const;

  // From now on new requests are refused and /health fails.
  void start_draining() { draining_ = true; }
  bool draining() const { return draining_; }

  std::optional<Error> engine_failure() const { return models_.failure(); }
  ModelRegistry& models() const { return models_; }
  RequestMemory& memory() const { return models_.stores().memory; }
  void log_statistics() { metrics_.log_statistics(); }

 private:
  std::string_view route_of(const HttpRequest& request) const;
  std::optional<api::Failure> unavailability() const;
  HttpResponse probe(const HttpRequest& request);
  HttpResponse finish(const HttpRequest& request, HttpResponse response) const;

  ModelRegistry& models_;
  const ServerOptions& options_;
  ApiKeys keys_;
  Metrics metrics_;
  BodyGate gate_;
  std::optional<Tracing> tracing_;
  std::atomic<int64_t> load_ = 0;
  std::atomic<bool> draining_ = false;
};

}  // namespace quire::server
