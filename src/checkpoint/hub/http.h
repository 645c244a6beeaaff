#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace quire::hub {

// Gives a handle of libcurl what all of Quire's transfers have, such as the certificates that SSL_CERT_FILE names.
void set_common_options(void* curl);

struct Response {
  long status = 0;      // 0 where no reply came.
  std::string failure;  // Empty on success.
  bool range_ignored = false;
  std::string next_page;                            // The query of the Link header's "next" address.
  std::string error_code;                           // The hub's own name for a refusal: "RevisionNotFound".
  std::optional<std::chrono::seconds> retry_after;  // Set where the server says when to come back.

  bool ok() const { return failure.empty(); }
  // True where the hub gave no verdict on the request, so that a later try may succeed.
  bool transient() const { return !ok() && (status < 400 || status == 408 || status == 429 || status >= 500); }
};

// The bytes [begin, end) of a body.
struct Range {
  uint64_t begin = 0;
  std::optional<uint64_t> end;
};

// Waits before another try at what failed with `response`: as long as the server asks, or else `usual`. Returns false,
// at once, where it asks for too long.
bool wait_to_retry(const Response& response, std::string_view what, std::chrono::seconds usual);

// Requests to one server, over a connection that stays open. `token` goes to that server only, never after a redirect
// to another.
class HttpClient {
 public:
  HttpClient(std::string endpoint, const std::string& token);

  // Receives the body, piece by piece. A server with no ranges may send past the end of one that begins at 0. An
  // exception from `sink` ends the transfer and passes through.
  Response get(const std::string& path, Range range, const std::function<void(std::string_view)>& sink);

  // Percent-encodes `text`.
  std::string escape(const std::string& text) const;

 private:
  std::string endpoint_;
  std::shared_ptr<void> headers_;
  std::shared_ptr<void> curl_;
};

}  // namespace quire::hub
