#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <exception>

#include "base/error.h"
#include "checkpoint/system.h"

namespace quire::hub {
namespace {

struct Transfer {
  const std::function<void(std::string_view)>& sink;
  std::exception_ptr thrown;
};

size_t receive(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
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

// A number of seconds from one of huggingface_hub's variables.
long timeout_from(const char* name, long otherwise) {
  const long seconds = std::strtol(environment(name).c_str(), nullptr, 10);
  return seconds > 0 ? seconds : otherwise;
}

}  // namespace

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
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "quire");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, endpoint_.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_from("HF_HUB_ETAG_TIMEOUT", 10));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", 30));
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  if (const std::string bundle = environment("SSL_CERT_FILE"); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
}

Response HttpClient::get(const std::string& path, uint64_t from, const std::function<void(std::string_view)>& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{sink};
  curl_easy_setopt(curl, CURLOPT_URL, (endpoint_ + path).c_str());
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(from));
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const CURLcode code = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);

  Response response{.range_ignored = code == CURLE_RANGE_ERROR, .next_page = next_page_of(header_of(curl, "Link"))};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  if (code == CURLE_HTTP_RETURNED_ERROR) {
    const std::string reason = header_of(curl, "X-Error-Message");
    response.failure = fmt::format("HTTP {}{}{:.300}", response.status, reason.empty() ? "" : ": ", reason);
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
