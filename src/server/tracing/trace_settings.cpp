#include "server/tracing/trace_settings.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "api/target.h"
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "server/http/http_message.h"
#include "text/dialects/readers/cursor.h"

namespace quire::server {
namespace {

using dialects::trimmed;

constexpr double kMaxQueuedSpans = 1 << 20;
constexpr double kMaxSeconds = 1e6;

// An empty one counts as unset.
struct Variable {
  explicit Variable(std::string variable) : name(std::move(variable)) {
    if (const char* text = std::getenv(name.c_str())) value = trimmed(text);
  }

  double number(double otherwise, double least, double most) const {
    if (value.empty()) return otherwise;
    double parsed = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), parsed);
    if (error != std::errc() || end != value.data() + value.size() || !(parsed >= least && parsed <= most)) {
      fail("{} must be a number from {} to {}, not {}", name, least, most, value);
    }
    return parsed;
  }

  // "a=1,b=2%2C3". The values may be secret, so an error quotes nothing.
  std::map<std::string, std::string> pairs() const {
    std::map<std::string, std::string> found;
    for (size_t begin = 0; (begin = value.find_first_not_of(", ", begin)) != std::string::npos;) {
      const std::string_view pair = std::string_view(value).substr(begin, value.find(',', begin) - begin);
      const size_t equals = pair.find('=');
      if (equals == 0 || equals == std::string_view::npos)
        fail("{} must be NAME=VALUE pairs with commas between", name);
      found[std::string(trimmed(pair.substr(0, equals)))] = api::percent_decode(trimmed(pair.substr(equals + 1)));
      begin += pair.size();
    }
    return found;
  }

  // Checked now, so that a wrong one does not wait for the first export to show.
  std::string path() const {
    try {
      if (!value.empty()) read_file(value);
    } catch (const Error& error) {
      fail("{}: {}", name, error.what());
    }
    return value;
  }

  std::string name;
  std::string value;
};

// The one for traces wins over the one for every kind of signal.
Variable exporter_variable(const std::string& suffix) {
  Variable own("OTEL_EXPORTER_OTLP_TRACES_" + suffix);
  return own.value.empty() ? Variable("OTEL_EXPORTER_OTLP_" + suffix) : own;
}

std::chrono::milliseconds milliseconds(double count) { return std::chrono::milliseconds(static_cast<int64_t>(count)); }

void read_destination(const std::string& endpoint, TraceSettings& settings) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const auto get = [&](CURLUPart part) {
    char* text = nullptr;
    curl_url_get(url.get(), part, &text, 0);
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl_free);
    return std::string(text != nullptr ? text : "");
  };
  const auto set = [&](CURLUPart part, const char* text) { curl_url_set(url.get(), part, text, 0); };
  const std::string whole = endpoint.find("://") == std::string::npos ? "http://" + endpoint : endpoint;
  const bool parses = curl_url_set(url.get(), CURLUPART_URL, whole.c_str(), CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK;
  const std::string scheme = get(CURLUPART_SCHEME);
  if (!parses || (scheme != "grpc" && scheme != "http" && scheme != "https")) {
    fail("--otlp-traces-endpoint must be an address such as grpc://HOST:4317, or one with http:// or https://");
  }

  const Variable protocol = exporter_variable("PROTOCOL");
  if (scheme != "grpc" && !protocol.value.empty() && protocol.value != "grpc") {
    if (protocol.value != "http/protobuf")
      fail("{} must be grpc or http/protobuf, not {}", protocol.name, protocol.value);
    settings.is_grpc = false;
  }
  if (scheme == "grpc") set(CURLUPART_SCHEME, "http");
  if (settings.is_grpc) {
    if (scheme != "https" && get(CURLUPART_PORT).empty()) set(CURLUPART_PORT, "4317");
    set(CURLUPART_PATH, "/opentelemetry.proto.collector.trace.v1.TraceService/Export");
  } else if (get(CURLUPART_PATH) == "/") {
    set(CURLUPART_PATH, "/v1/traces");
  }
  settings.url = get(CURLUPART_URL);
  for (const CURLUPart part : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY}) set(part, nullptr);
  if (settings.is_grpc) set(CURLUPART_PATH, nullptr);
  settings.shown_url = get(CURLUPART_URL);
}

void read_connection(TraceSettings& settings) {
  const Variable headers = exporter_variable("HEADERS");
  settings.headers = headers.pairs();
  for (const auto& [name, value] : settings.headers) {
    if (std::ranges::any_of(name + value, [](unsigned char c) { return c < ' '; })) {
      fail("{} has a control character, which a header cannot hold", headers.name);
    }
  }
  settings.certificate = exporter_variable("CERTIFICATE").path();
  settings.client_certificate = exporter_variable("CLIENT_CERTIFICATE").path();
  settings.client_key = exporter_variable("CLIENT_KEY").path();
  // In seconds, as Python's SDK and so vLLM read it.
  settings.timeout = milliseconds(1000 * exporter_variable("TIMEOUT").number(10, 0.001, kMaxSeconds));
  if (const Variable compression = exporter_variable("COMPRESSION");
      !compression.value.empty() && compression.value != "none") {
    log_warning("{} has no effect. Spans are sent uncompressed.", compression.name);
  }
}

void read_sampler(TraceSettings& settings) {
  const Variable sampler("OTEL_TRACES_SAMPLER");
  if (sampler.value.empty()) return;
  constexpr std::string_view kFollowing = "parentbased_";
  std::string name = lower_case(sampler.value);
  settings.follows_parent = name.starts_with(kFollowing);
  if (settings.follows_parent) name.erase(0, kFollowing.size());
  if (name == "traceidratio") {
    settings.sampled_share = Variable("OTEL_TRACES_SAMPLER_ARG").number(1, 0, 1);
  } else if (name == "always_off") {
    settings.sampled_share = 0;
  } else if (name != "always_on") {
    fail("{} must be always_on, always_off or traceidratio, or one of those after {}, not {}", sampler.name, kFollowing,
         sampler.value);
  }
}

void read_resource(TraceSettings& settings) {
  settings.resource = Variable("OTEL_RESOURCE_ATTRIBUTES").pairs();
  if (const Variable service("OTEL_SERVICE_NAME"); !service.value.empty())
    settings.resource["service.name"] = service.value;
  settings.resource.insert({{"service.name", "quire"},
                            {"vllm.instrumenting_module_name", "vllm.llm_engine"},
                            {"vllm.process_id", std::to_string(getpid())}});
}

void read_batching(TraceSettings& settings) {
  settings.max_queued_spans = static_cast<size_t>(Variable("OTEL_BSP_MAX_QUEUE_SIZE").number(2048, 1, kMaxQueuedSpans));
  const auto batch = static_cast<size_t>(Variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").number(512, 1, kMaxQueuedSpans));
  settings.max_batch_spans = std::min(batch, settings.max_queued_spans);
  settings.batch_delay = milliseconds(Variable("OTEL_BSP_SCHEDULE_DELAY").number(5000, 0, 1000 * kMaxSeconds));
}

}  // namespace

std::optional<TraceSettings> read_trace_settings(const std::string& endpoint) {
  if (endpoint.empty()) {
    // A cluster may set it for every pod, so by itself it sends nothing anywhere.
    if (const Variable set = exporter_variable("ENDPOINT"); !set.value.empty()) {
      log_info("{} is set, but traces are sent only with --otlp-traces-endpoint", set.name);
    }
    return std::nullopt;
  }
  if (lower_case(Variable("OTEL_SDK_DISABLED").value) == "true") {
    log_warning("--otlp-traces-endpoint has no effect, since OTEL_SDK_DISABLED is true");
    return std::nullopt;
  }
  TraceSettings settings;
  read_destination(endpoint, settings);
  read_connection(settings);
  read_sampler(settings);
  read_resource(settings);
  read_batching(settings);
  return settings;
}

}  // namespace quire::server
