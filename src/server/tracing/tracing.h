#pragma once

#include <string>

#include "server/http/http_message.h"
#include "server/tracing/span_exporter.h"
#include "server/tracing/trace_context.h"
#include "server/tracing/trace_settings.h"
#include "serving/registry/model_registry.h"
#include "serving/requests/observer.h"

namespace quire::server {

// Makes a span of each choice that ends, under vLLM's names. Any thread may call it.
class Tracing {
 public:
  explicit Tracing(TraceSettings settings);

  // Null where the request is not sampled. It must not outlive this or the visit.
  Tracer tracer_for(const HttpRequest& request, const ModelRegistry::Visit& visit);

 private:
  void record(const TraceContext& context, const std::string& model, const TracedRequest& request,
              const FinishedChoice& choice);

  TraceSettings settings_;
  SpanExporter exporter_;
};

}  // namespace quire::server
