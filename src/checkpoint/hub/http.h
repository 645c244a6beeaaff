#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace quire::hub {

struct Response {
  long status = 0;      // 0 where no reply came.
  std::string failure;  // Empty on success.
  bool range_ignored = false;
  std::string next_page;  // The query of the Link header's "next" address.

  bool ok() const { return failure.empty(); }
  // True where the hub gave no verdict on the request, so that a later try may succeed.
  bool transient() const { return !ok() && (status < 400 || status == 408 || status == 429 || status >= 500); }
};

// Requests to one server, over a connection that stays open. `token` goes to that server only, never after a redirect
// to another.
class HttpClient {
 public:
  HttpClient(std::string endpoint, const std::string& token);

  // Receives the body from byte `from`, piece by piece. An exception from `sink` ends the transfer and passes through.
  Response get(const std::string& path, uint64_t from, const std::function<void(std::string_view)>& sink);

  // Percent-encodes `text`.
  std::string escape(const std::string& text) const;

 private:
  std::string endpoint_;
  std::shared_ptr<void> headers_;
  std::shared_ptr<void> curl_;
};

}  // namespace quire::hub
