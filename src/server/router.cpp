#include "server/router.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "server/access/origins.h"
#include "server/page.h"
#include "server/status/engine_probe.h"
#include "server/status/openapi.h"
#include "serving/requests/random_id.h"

namespace quire::server {
namespace {

std::string client_request_id(const HttpRequest& request) {
  return std::string(request.header("x-request-id").substr(0, kMaxPhraseBytes));
}

// A body may take 32 times its size while it is read into a request, and may have half the limit for that.
constexpr size_t kBodyGrowth = 64;

constexpr double kProbeSeconds = 20;
constexpr double kMaxProbeSeconds = 600;

// By this header a router in front chooses one of the engines itself.
constexpr std::string_view kEngineHeader = "x-data-parallel-rank";

std::optional<int> chosen_engine(const HttpRequest& request) {
  const std::string_view text = request.header(kEngineHeader);
  int engine = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), engine);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(engine) : std::nullopt;
}

const api::Endpoint* endpoint_for(const api::Route& route, const HttpRequest& request) {
  return route.taking(request.method == "HEAD" ? "GET" : request.method);
}

}  // namespace

Router::Router(ModelRegistry& models, const ServerOptions& options, const std::optional<TraceSettings>& traces)
    : models_(models),
      options_(options),
      keys_(options.api_keys),
      metrics_(models),
      gate_(memory().limit() / kBodyGrowth) {
  if (traces) tracing_.emplace(*traces);
}

std::string_view Router::route_of(const HttpRequest& request) const {
  std::string_view path = request.path();
  std::string_view root = options_.root_path;
  if (root.ends_with('/')) root.remove_suffix(1);
  // A proxy may or may not have taken the prefix off.
  if (path.starts_with(root) && path.substr(root.size()).starts_with('/')) path.remove_prefix(root.size());
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path;
}

std::optional<api::Failure> Router::unavailability() const {
  if (const std::optional<Error> error = engine_failure()) return api::Failure{503, error->what()};
  if (draining_) return api::Failure{503, "the server is shutting down"};
  return std::nullopt;
}

std::optional<HttpResponse> Router::screen(const HttpRequest& request) const {
  if (const std::optional<api::Failure> failure = check_origin(options_, request)) return refuse(request, *failure);
  if (std::optional<HttpResponse> preflight = answer_preflight(options_, request)) {
    return finish(request, std::move(*preflight));
  }
  const std::string_view route = route_of(request);
  if (route == kMetricsRoute) {
    return finish(request, {api::Reply(metrics_.scrape()), "text/plain; version=0.0.4; charset=utf-8"});
  }
  if (route == kLoadRoute) return finish(request, {api::Reply(fmt::format(R"({{"server_load":{}}})", load_.load()))});
  // The page holds nothing secret, and is where a key is typed in.
  if (const PageFile* file = request.method == "GET" || request.method == "HEAD" ? find_page_file(route) : nullptr) {
    return finish(request, serve_page_file(*file));
  }
  const bool is_probe = route == kHealthRoute || route == kPingRoute || route == kEngineProbeRoute;
  if (!is_probe && !keys_.identify(request)) {
    return refuse(request, {401, "this server needs an API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`", "",
                            "invalid_api_key"});
  }
  if (const std::optional<api::Failure> failure = unavailability()) return refuse(request, *failure);
  if (route == kEngineProbeRoute || (route == kOpenApiRoute && options_.serves_openapi)) {
    // Its body would be read, and the first needs no key.
    if (request.header("transfer-encoding").empty() &&
        request.header("content-length").find_first_not_of('0') == std::string_view::npos)
      return std::nullopt;
    return refuse(request, {400, fmt::format("{} takes no body", route)});
  }
  if (is_probe) return finish(request, {api::Reply(std::string()), "text/plain"});

  const api::Route found = api::find_route(route);
  if (found.endpoints.empty()) return refuse(request, {404, fmt::format("there is no route {:.200}", route)});
  if (endpoint_for(found, request) == nullptr) {
    std::vector<std::string_view> methods;
    for (const api::Endpoint* endpoint : found.endpoints) methods.push_back(endpoint->method);
    HttpResponse response = refuse(request, {405, fmt::format("{:.200} takes {}", route, fmt::join(methods, " or "))});
    response.headers.emplace_back("Allow", fmt::format("{}", fmt::join(methods, ", ")));
    return response;
  }
  if (!request.header(kEngineHeader).empty() && !chosen_engine(request)) {
    return refuse(request, {400, "X-data-parallel-rank must be an engine's number"});
  }
  return std::nullopt;
}

HttpResponse Router::probe(const HttpRequest& request) {
  try {
    const Field timeout = api::Query(request.query()).scalar("timeout_s");
    const double seconds = timeout.number(0.001, kMaxProbeSeconds).value_or(kProbeSeconds);
    models_.for_each_loaded([&](ServedModel& model) { probe_engines(model, seconds, [this] { return draining(); }); });
    return finish(request, {api::Reply(std::string()), "text/plain"});
  } catch (const Error& error) {
    return refuse(request, unavailability().value_or(api::to_failure(error)));
  }
}

std::optional<HttpResponse> Router::handle(const HttpRequest& request, ModelRegistry::Visit& visit, Wake wake) {
  if (route_of(request) == kEngineProbeRoute) return probe(request);
  if (route_of(request) == kOpenApiRoute) return finish(request, {api::Reply(openapi_document(options_))});
  auto load = request.method == "POST" ? std::make_unique<Counted>(load_) : nullptr;
  const BodyGate::Turn turn(gate_, request.body.size());
  const api::Route route = api::find_route(route_of(request));
  api::Call call;
  call.request_id = client_request_id(request);
  call.wake = std::move(wake);
  call.received = request.received;
  call.engine = chosen_engine(request);
  call.caller = keys_.identify(request).value();
  call.parameter = route.parameter;
  call.query = api::Query(request.query());
  call.content_type = request.header("content-type");
  if (tracing_) call.tracer = tracing_->tracer_for(request, visit);
  std::optional<api::Reply> reply = api::answer(visit, *endpoint_for(route, request), request.body, std::move(call));
  if (!reply) return std::nullopt;
  const std::string_view content_type = reply->content_type;
  return finish(request, {std::move(*reply), content_type, {}, std::move(load)});
}

HttpResponse Router::refuse(const HttpRequest& request, const api::Failure& failure) const {
  const api::Route route = api::find_route(route_of(request));
  return finish(request, {{failure, route.endpoints.empty() ? api::Protocol::openai : route.endpoints[0]->protocol}});
}

HttpResponse Router::finish(const HttpRequest& request, HttpResponse response) const {
  api::Reply& reply = response.reply;
  Headers& headers = response.headers;
  if (reply.request_id.empty()) reply.request_id = client_request_id(request);
  if (reply.request_id.empty()) reply.request_id = random_id();
  headers.emplace_back("X-Request-Id", reply.request_id);
  if (!reply.ignored_fields.empty()) {
    headers.emplace_back("X-Quire-Ignored-Fields", fmt::format("{}", fmt::join(reply.ignored_fields, ", ")));
  }
  if (reply.status() == 401) headers.emplace_back("WWW-Authenticate", "Bearer");
  if (reply.streamed()) {
    response.content_type = reply.stream_type();
    headers.emplace_back("Cache-Control", "no-cache");
    headers.emplace_back("X-Accel-Buffering", "no");  // nginx would otherwise hold the events back.
  }
  add_cors_headers(options_, request, headers);
  return response;
}

}  // namespace quire::server
