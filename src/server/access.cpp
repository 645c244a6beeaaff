#include "server/access.h"

#include <openssl/crypto.h>

#include <algorithm>

namespace quire::server {
namespace {

bool has_wildcard(const std::vector<std::string>& allowed) {
  return std::find(allowed.begin(), allowed.end(), "*") != allowed.end();
}

bool allows(const std::vector<std::string>& allowed, std::string_view value) {
  const std::string wanted = lower_case(value);
  return has_wildcard(allowed) || std::any_of(allowed.begin(), allowed.end(),
                                              [&](const std::string& each) { return lower_case(each) == wanted; });
}

// `names` is such as "authorization, content-type".
bool allows_headers(const std::vector<std::string>& allowed, std::string_view names) {
  for (size_t begin = 0; (begin = names.find_first_not_of(", ", begin)) != std::string_view::npos;) {
    const std::string_view name = names.substr(begin, names.find_first_of(", ", begin) - begin);
    if (lower_case(name) != "content-type" && !allows(allowed, name)) return false;
    begin += name.size();
  }
  return true;
}

}  // namespace

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) digests_.push_back(Sha256().update(key).finish());
}

bool ApiKeys::admit(const HttpRequest& request) const {
  if (digests_.empty()) return true;
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view authorization = request.header("authorization");
  const bool is_bearer = lower_case(authorization.substr(0, kScheme.size())) == kScheme;
  return (is_bearer && contains(authorization.substr(kScheme.size()))) || contains(request.header("x-api-key"));
}

bool ApiKeys::contains(std::string_view key) const {
  const Digest shown = Sha256().update(key).finish();
  bool found = false;
  for (const Digest& digest : digests_) found |= CRYPTO_memcmp(digest.data(), shown.data(), shown.size()) == 0;
  return found && !key.empty();
}

std::optional<HttpResponse> answer_preflight(const ServerOptions& options, const HttpRequest& request) {
  const std::string_view origin = request.header("origin");
  const std::string_view method = request.header("access-control-request-method");
  const std::string_view headers = request.header("access-control-request-headers");
  if (request.method != "OPTIONS" || origin.empty() || method.empty()) return std::nullopt;

  const auto refuse = [](std::string_view flag, std::string_view value) {
    return HttpResponse{{{400, fmt::format("{} does not allow {}", flag, value)}, api::Protocol::openai}};
  };
  if (!allows(options.allowed_origins, origin)) return refuse("--allowed-origins", origin);
  if (!allows(options.allowed_methods, method)) return refuse("--allowed-methods", method);
  if (!allows_headers(options.allowed_headers, headers)) return refuse("--allowed-headers", headers);
  return HttpResponse{api::Reply(std::string()),
                      "text/plain",
                      {{"Access-Control-Allow-Methods", std::string(method)},
                       {"Access-Control-Allow-Headers", std::string(headers)},
                       {"Access-Control-Max-Age", "600"}}};
}

void add_cors_headers(const ServerOptions& options, const HttpRequest& request, Headers& headers) {
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !allows(options.allowed_origins, origin)) return;
  // Browsers do not take the wildcard together with credentials.
  const bool is_public = has_wildcard(options.allowed_origins) && !options.allow_credentials;
  headers.emplace_back("Access-Control-Allow-Origin", is_public ? "*" : origin);
  headers.emplace_back("Access-Control-Expose-Headers", "X-Request-Id, X-Quire-Ignored-Fields");
  if (!is_public) headers.emplace_back("Vary", "Origin");
  if (options.allow_credentials) headers.emplace_back("Access-Control-Allow-Credentials", "true");
}

}  // namespace quire::server
