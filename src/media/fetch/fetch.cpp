#include "media/fetch/fetch.h"

#include <curl/curl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/system.h"
#include "media/fetch/addresses.h"
#include "media/fetch/data_url.h"
#include "media/limits.h"

namespace quire {
namespace {

namespace fs = std::filesystem;
using Deadline = std::chrono::steady_clock::time_point;

// A download counts as this much from its start, so that slow ones cannot hold all of a server's threads.
constexpr size_t kDownloadBytes = size_t{8} << 20;

// The rules and the transfer read one parsed URL, so they cannot disagree about its host.
class ParsedUrl {
 public:
  explicit ParsedUrl(std::string_view text) : url_(curl_url(), curl_url_cleanup) {
    if (text.size() > kMaxUrlBytes || text.find('\0') != text.npos ||
        curl_url_set(url_.get(), CURLUPART_URL, std::string(text).c_str(), CURLU_ALLOW_SPACE | CURLU_URLENCODE) !=
            CURLUE_OK) {
      fail("'{:.60}' is not an http:, https:, file: or data: URL of at most {} bytes", text, kMaxUrlBytes);
    }
  }

  CURLU* get() const { return url_.get(); }

  std::string part(CURLUPart which, unsigned flags = 0) const {
    char* text = nullptr;
    if (curl_url_get(url_.get(), which, &text, flags) != CURLUE_OK) return {};
    return std::unique_ptr<char, decltype(&curl_free)>(text, curl_free).get();
  }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url_;
};

std::string plain_host(std::string host) {
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  return lower_case(std::move(host));
}

void check_file_size(size_t bytes) {
  if (bytes > kMaxMediumBytes) fail("the file is over the limit of {}", format_bytes(kMaxMediumBytes));
}

// One request, with no redirect followed.
class Download {
 public:
  Download(bool only_public, const MediaFetcher::Reserve& reserve)
      : curl_(curl_easy_init(), curl_easy_cleanup), only_public_(only_public), reserve_(reserve) {
    if (!curl_) fail(ErrorKind::internal, "libcurl failed to start");
  }

  // Returns where the reply redirects to, if it does.
  std::optional<std::string> run(const ParsedUrl& url, Deadline deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) fail("the request's media took more than {} seconds to fetch", kFetchTime.count());
    CURL* curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_CURLU, url.get());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");  // A proxy would resolve the name, out of the rule's sight.
    hub::set_common_options(curl);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(left.count()));
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, static_cast<long>(kFetchStallTime.count()));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(kFetchStallTime.count()));
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(kMaxMediumBytes));
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, this);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    check(curl_easy_perform(curl), url.part(CURLUPART_HOST));
    char* next = nullptr;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
    return next != nullptr ? std::optional<std::string>(next) : std::nullopt;
  }

  std::string body;

 private:
  void check(CURLcode code, const std::string& host) const {
    if (thrown_) std::rethrow_exception(thrown_);
    if (code == CURLE_FILESIZE_EXCEEDED) check_file_size(SIZE_MAX);
    // One answer for both, so that it does not tell which names a private network has.
    if ((code == CURLE_COULDNT_CONNECT && refused_) || (code == CURLE_COULDNT_RESOLVE_HOST && only_public_)) {
      fail(
          "{:.100} is not at a public address, or is unknown; --allowed-media-domains lets the server fetch from a "
          "private host",
          host);
    }
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (code == CURLE_HTTP_RETURNED_ERROR) fail("{:.100} answered with HTTP {}", host, status);
    if (code != CURLE_OK) fail("it cannot be fetched from {:.100}: {}", host, curl_easy_strerror(code));
  }

  // The address is judged as it is about to be used, so a name cannot resolve to one and then to another.
  static curl_socket_t open_socket(void* context, curlsocktype /*purpose*/, curl_sockaddr* to) {
    auto& self = *static_cast<Download*>(context);
    const void* socket_address = &to->addr;
    std::span<const uint8_t> address;
    if (to->family == AF_INET) {
      address = {reinterpret_cast<const uint8_t*>(&static_cast<const sockaddr_in*>(socket_address)->sin_addr), 4};
    } else if (to->family == AF_INET6) {
      address = static_cast<const sockaddr_in6*>(socket_address)->sin6_addr.s6_addr;
    }
    if (self.only_public_ && !is_public_address(address)) {
      self.refused_ = true;
      return CURL_SOCKET_BAD;
    }
    return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
  }

  static size_t receive(char* data, size_t /*one*/, size_t size, void* context) {
    auto& self = *static_cast<Download*>(context);
    try {
      const size_t total = self.body.size() + size;
      check_file_size(total);
      self.reserve_(std::max(kDownloadBytes, 2 * total));  // A string that grows has up to twice the room.
      self.body.append(data, size);
      return size;
    } catch (...) {
      self.thrown_ = std::current_exception();
      return size + 1;
    }
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_;
  bool only_public_;
  const MediaFetcher::Reserve& reserve_;
  bool refused_ = false;
  std::exception_ptr thrown_;
};

}  // namespace

MediaFetcher::MediaFetcher(const std::vector<std::string>& hosts, const std::string& folder) {
  for (const std::string& host : hosts) {
    if (host.find_first_of("/*, ") != std::string::npos || std::ranges::count(host, ':') == 1) {
      fail("--allowed-media-domains takes hosts, such as example.com, with no scheme, port or wildcard, not '{}'",
           host);
    }
    hosts_.push_back(plain_host(host));
  }
  if (folder.empty()) return;
  if (std::error_code error; !fs::is_directory(folder, error)) {
    fail("--allowed-local-media-path must be a folder, and {} is not one", folder);
  }
  folder_ = fs::canonical(folder);
}

std::string MediaFetcher::fetch(std::string_view text, Deadline deadline, const Reserve& reserve) const {
  if (text.starts_with("data:")) {
    reserve(2 * text.size());
    return decode_data_url(text);
  }
  ParsedUrl url(text);
  if (url.part(CURLUPART_SCHEME) == "file") return read_local(url.part(CURLUPART_PATH, CURLU_URLDECODE), reserve);
  reserve(kDownloadBytes);
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    if (const std::string scheme = url.part(CURLUPART_SCHEME); scheme != "http" && scheme != "https") {
      fail("its URL leads to {}:, which is not fetched; use http: or https:", scheme);
    }
    const std::string host = plain_host(url.part(CURLUPART_HOST));
    if (!hosts_.empty() && std::ranges::count(hosts_, host) == 0) {
      fail("{:.100} is not among the server's --allowed-media-domains", host);
    }
    Download download(hosts_.empty(), reserve);
    const std::optional<std::string> next = download.run(url, deadline);
    if (!next) return std::move(download.body);
    url = ParsedUrl(*next);
  }
  fail("its URL redirects more than {} times", kMaxRedirects);
}

std::string MediaFetcher::read_local(const fs::path& path, const Reserve& reserve) const {
  if (folder_.empty()) fail("local files are read only by a server started with --allowed-local-media-path");
  // One answer for both causes, so that it tells nothing of what lies outside.
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error || std::ranges::mismatch(folder_, real).in1 != folder_.end() || !fs::is_regular_file(real, error)) {
    fail("{:.200} is not a file under --allowed-local-media-path", path.string());
  }
  const size_t bytes = fs::file_size(real);
  check_file_size(bytes);
  reserve(bytes);
  return read_file(real);
}

}  // namespace quire
