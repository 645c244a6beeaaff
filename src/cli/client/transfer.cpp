#include "cli/client/transfer.h"

#include <algorithm>

#include "base/error.h"

namespace quire::client {
namespace {

constexpr long kConnectSeconds = 30;
constexpr long kOk = 200;

}  // namespace

Transfer::Transfer(const Connection& connection, const std::string& url, Receiver receive)
    : receive_(std::move(receive)), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) fail(ErrorKind::internal, "libcurl failed to start");
  curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/json");
  headers_.reset(headers, curl_slist_free_all);
  curl_slist_append(headers, "Expect:");  // It would add a round trip to a long prompt.
  for (const std::string& header : connection.headers) curl_slist_append(headers, header.c_str());
  curl_easy_setopt(curl(), CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl(), CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl(), CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl_easy_setopt(curl(), CURLOPT_USERAGENT, "quire");
  curl_easy_setopt(curl(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl(), CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl(), CURLOPT_SSL_VERIFYPEER, connection.verify_certificate ? 1L : 0L);
  curl_easy_setopt(curl(), CURLOPT_SSL_VERIFYHOST, connection.verify_certificate ? 2L : 0L);
  curl_easy_setopt(curl(), CURLOPT_WRITEFUNCTION, write);
  curl_easy_setopt(curl(), CURLOPT_WRITEDATA, this);
}

std::string Transfer::failure(CURLcode code) const {
  if (!thrown_.empty()) return thrown_;
  if (code != CURLE_OK) return curl_easy_strerror(code);
  return status() == kOk ? "" : fmt::format("HTTP {}: {:.500}", status(), refusal_);
}

long Transfer::status() const {
  long status = 0;
  curl_easy_getinfo(curl(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

size_t Transfer::write(const char* data, size_t /*one*/, size_t size, void* self) {
  Transfer& transfer = *static_cast<Transfer*>(self);
  try {
    if (transfer.status() == kOk) {
      transfer.receive_({data, size});
    } else {
      transfer.refusal_.append(data, size);
    }
    return size;
  } catch (const std::exception& error) {
    transfer.thrown_ = error.what();
    return size + 1;
  }
}

Receiver chunk_reader(std::function<void(const Field& chunk)> take) {
  return [take = std::move(take), pending = std::string()](std::string_view bytes) mutable {
    constexpr std::string_view kData = "data:";
    pending += bytes;
    size_t begin = 0;
    for (size_t end = 0; (end = pending.find('\n', begin)) != std::string::npos; begin = end + 1) {
      std::string_view line = std::string_view(pending).substr(begin, end - begin);
      if (!line.starts_with(kData)) continue;
      line.remove_prefix(std::min(line.find_first_not_of(' ', kData.size()), line.size()));
      if (line.starts_with("[DONE]")) continue;
      const Field chunk = Field::parse(line, "a chunk of the reply");
      if (const Field error = chunk["error"]) fail("the stream ended with {:.500}", error.dump());
      take(chunk);
    }
    pending.erase(0, begin);
  };
}

std::string get(const Connection& connection, const std::string& url) {
  std::string body;
  const Transfer transfer(connection, url, [&](std::string_view bytes) { body += bytes; });
  curl_easy_setopt(transfer.curl(), CURLOPT_TIMEOUT, kConnectSeconds);
  const std::string failure = transfer.failure(curl_easy_perform(transfer.curl()));
  if (!failure.empty()) fail(ErrorKind::not_found, "{}: {}", url, failure);
  return body;
}

}  // namespace quire::client
