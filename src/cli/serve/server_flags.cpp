#include "cli/serve/server_flags.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "checkpoint/system.h"
#include "serving/input/field.h"

namespace quire {
namespace {

using enum Flag::Kind;

constexpr double kMaxSeconds = 1e8;

auto into_json_list(std::vector<std::string>& target) {
  return [&target](const std::string& text) {
    target = Field::parse(text, "the value", "the value").phrases(kMaxListItems);
  };
}

// An origin is often copied from a browser's address bar, with a slash at its end.
auto into_origins(std::optional<std::vector<std::string>>& target) {
  return [&target](const std::string& text) {
    into_json_list(target.emplace())(text);
    for (std::string& origin : *target) {
      if (origin.ends_with('/') && !origin.ends_with("://")) origin.pop_back();
    }
  };
}

// Without these the server would be open to more than was meant.
void refuse_blank_guards(Flags& flags) {
  constexpr std::array<std::string_view, 10> kGuards = {
      "--host",         "--uds",           "--api-key",         "--ssl-certfile",    "--ssl-keyfile",
      "--ssl-ca-certs", "--ssl-cert-reqs", "--allowed-origins", "--allowed-methods", "--allowed-headers"};
  for (Flag& flag : flags) flag.refuses_blank |= std::ranges::count(kGuards, flag.names) > 0;
}

auto into_opposite(bool& target) {
  return [&target](const std::string& text) { target = text != "true"; };
}

void add_network_flags(Flags& flags, server::ServerOptions& server) {
  // HTTP drops the spaces around a header's value, and a file of secrets often ends in a newline.
  const auto add_key = [&server](const std::string& text) { server.api_keys.push_back(trimmed(text)); };
  flags.insert(
      flags.end(),
      {{"--host", "ADDRESS", "Where to listen; 0.0.0.0 is open to other machines (127.0.0.1)", value,
        into(server.host)},
       {"--port", "N", "0 takes any that is free (8000)", value, within(0, 65535, server.port)},
       {"--uds", "PATH", "Listen on a Unix socket instead", value, into(server.uds)},
       {"--root-path", "PREFIX", "Also serve each route under this prefix", value, into(server.root_path)},
       {"--api-key", "KEY", "Require one of these keys (VLLM_API_KEY, or none)", list, add_key},
       {"--ssl-certfile", "PATH", "Serve HTTPS with this PEM certificate chain", value, into(server.ssl_certfile)},
       {"--ssl-keyfile", "PATH", "The certificate's key", value, into(server.ssl_keyfile)},
       {"--ssl-ca-certs", "PATH", "Who may sign clients' certificates", value, into(server.ssl_ca_certs)},
       {"--ssl-cert-reqs", "N", "A client's certificate is 0 not asked for, 1 optional, 2 required (0)", value,
        within(0, 2, server.ssl_cert_reqs)},
       {"--allowed-origins", "JSON", "Web pages that may call (this machine's, on loopback with no key; else any)",
        json, into_origins(server.allowed_origins)},
       {"--allowed-methods", "JSON", R"(Methods that they may use (["*"]))", json,
        into_json_list(server.allowed_methods)},
       {"--allowed-headers", "JSON", R"(Headers that they may send (["*"]))", json,
        into_json_list(server.allowed_headers)},
       {"--allow-credentials", "", "Let them send cookies", toggle, into(server.allow_credentials)}});
}

void add_operation_flags(Flags& flags, server::ServerOptions& server) {
  flags.insert(
      flags.end(),
      {{"--sse-keep-alive-interval", "SECONDS", "Send a comment on a stream that is quiet this long (0: never)", value,
        within(0.0, kMaxSeconds, server.sse_keep_alive_interval)},
       {"--client-timeout", "SECONDS", "Drop a client that is idle, or stops sending or reading, this long (60)", value,
        within(0.1, kMaxSeconds, server.client_timeout)},
       {"--shutdown-timeout", "SECONDS", "How long open requests may go on after SIGTERM or SIGHUP (25)", value,
        within(0.0, kMaxSeconds, server.shutdown_timeout)},
       {"--otlp-traces-endpoint", "URL", "Send OpenTelemetry traces to a collector, such as grpc://HOST:4317 (none)",
        value, into(server.otlp_traces_endpoint)},
       {"--disable-fastapi-docs", "", "Do not serve /openapi.json", toggle, into_opposite(server.serves_openapi)},
       {"--disable-log-stats", "", "Log no line of statistics every 10 s", toggle, into_opposite(server.log_stats)},
       {"--disable-uvicorn-access-log", "", "Log no line for each request", toggle, into_opposite(server.access_log)}});
}

}  // namespace

void add_server_flags(Flags& flags, server::ServerOptions& server) {
  add_network_flags(flags, server);
  add_operation_flags(flags, server);
  refuse_blank_guards(flags);
}

void read_key_variable(server::ServerOptions& server) {
  if (const char* key = std::getenv("VLLM_API_KEY"); key != nullptr && server.api_keys.empty()) {
    if (trimmed(key).empty()) fail("VLLM_API_KEY is set, but blank; give it a key, or unset it to serve with none");
    server.api_keys = {trimmed(key)};
  }
}

}  // namespace quire
