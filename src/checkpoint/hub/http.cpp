#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <exception>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/system.h"

namespace quire::hub {
namespace {

struct Transfer {
  CURL* curl;
  bool starts_late;
  const std::function<void(std::string_view)>& sink;
  bool range_ignored = false;
  std::exception_ptr thrown;
};

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

size_t receive(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  transfer.range_ignored = transfer.starts_late && status_of(transfer.curl) != 206;
  if (transfer.range_ignored) return size + 1;
  try {
    transfer.sink({data, size});
    return size;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return size + 1;
  }
}

std::string header_of(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

// Only the query is kept, since a mirror may pass on an address at another host.
std::string next_page_of(const std::string& link) {
  const size_t end = link.find(">; rel=\"next\"");
  const size_t query = end == std::string::npos ? end : link.rfind('?', end);
  return query == std::string::npos ? "" : link.substr(query, end - query);
}

// The hub gives its own limits as `RateLimit: "api";r=0;t=55`: the requests that remain, and the seconds until more.
std::optional<std::chrono::seconds> retry_after_of(CURL* curl, long status) {
  std::string limit = header_of(curl, "RateLimit");
  std::erase(limit, ' ');
  constexpr std::string_view kSpent = ";r=0;t=";
  if (const size_t at = limit.find(kSpent); status == 429 && at != std::string::npos) {
    return std::chrono::seconds(std::max(0L, std::strtol(limit.c_str() + at + kSpent.size(), nullptr, 10)));
  }
  if (header_of(curl, "Retry-After").empty()) return std::nullopt;
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  return std::chrono::seconds(std::max<curl_off_t>(seconds, 0));
}

// A number of seconds from one of huggingface_hub's variables.
long timeout_from(const char* name, long otherwise) {
  const long seconds = std::strtol(environment(name).c_str(), nullptr, 10);
  return seconds > 0 ? seconds : otherwise;
}

}  // namespace

bool wait_to_retry(const Response& response, std::string_view what, std::chrono::seconds usual) {
  constexpr std::chrono::minutes kLongestWait(10);
  if (response.retry_after > kLongestWait) return false;
  log_warning("retrying {}: {}", what, response.failure);
  // The server's time is rounded to a second.
  std::this_thread::sleep_for(response.retry_after ? *response.retry_after + std::chrono::seconds(1) : usual);
  return true;
}

void set_common_options(void* curl) {
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "quire");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  if (const std::string bundle = environment("SSL_CERT_FILE"); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
}

HttpClient::HttpClient(std::string endpoint, const std::string& token)
    : endpoint_(std::move(endpoint)), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) fail(ErrorKind::internal, "libcurl failed to start");
  CURL* curl = curl_.get();
  if (!token.empty()) {
    // libcurl withholds this header from any other host, port or scheme.
    const std::shared_ptr<curl_slist> headers(curl_slist_append(nullptr, ("Authorization: Bearer " + token).c_str()),
                                              curl_slist_free_all);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    headers_ = headers;
  }
  set_common_options(curl);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, endpoint_.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_from("HF_HUB_ETAG_TIMEOUT", 10));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", 30));
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
}

Response HttpClient::get(const std::string& path, Range range, const std::function<void(std::string_view)>& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, range.begin > 0, sink};
  const std::string bytes = fmt::format("{}-{}", range.begin, range.end ? std::to_string(*range.end - 1) : "");
  curl_easy_setopt(curl, CURLOPT_URL, (endpoint_ + path).c_str());
  curl_easy_setopt(curl, CURLOPT_RANGE, range.begin > 0 || range.end ? bytes.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const CURLcode code = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);

  Response response;
  response.status = status_of(curl);
  response.range_ignored = transfer.range_ignored;
  response.next_page = next_page_of(header_of(curl, "Link"));
  if (code == CURLE_HTTP_RETURNED_ERROR) {
    const std::string reason = header_of(curl, "X-Error-Message");
    response.failure = fmt::format("HTTP {}{}{:.300}", response.status, reason.empty() ? "" : ": ", reason);
    response.error_code = header_of(curl, "X-Error-Code");
    response.retry_after = retry_after_of(curl, response.status);
    if (response.retry_after)
      response.failure += fmt::format(", asking for a wait of {} s", response.retry_after->count());
  } else if (transfer.range_ignored) {
    response.failure = "the server sends no ranges";
  } else if (code != CURLE_OK) {
    response.failure = curl_easy_strerror(code);
  }
  return response;
}

std::string HttpClient::escape(const std::string& text) const {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(curl_.get(), text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

}  // namespace quire::hub
