#include "checkpoint/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>

#include "base/error.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/terminal/progress_bar.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_with_errno(std::string_view action, const fs::path& path) {
  const int code = errno;
  fail(code == ENOSPC ? ErrorKind::exhausted : ErrorKind::invalid, "cannot {} {}: {}", action, path.string(),
       std::generic_category().message(code));
}

class OpenFile {
 public:
  explicit OpenFile(fs::path path) : path_(std::move(path)) {
    fs::create_directories(path_.parent_path());
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_with_errno("write", path_);
  }
  ~OpenFile() { close(descriptor_); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  // The same kind of lock as huggingface_hub takes. It lasts until the file is closed. Some network file systems have
  // no locks, which costs only a second download, since every writer puts the same bytes at the same places.
  void lock(const std::string& purpose) const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
    if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) return;
    if (errno == EWOULDBLOCK) log_info("waiting for another process that is downloading {}", purpose);
    while (flock(descriptor_, LOCK_EX) != 0) {
      if (errno != EINTR) fail_with_errno("lock", path_);
    }
  }

  const fs::path& path() const { return path_; }

  void write_at(uint64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (written < 0 && errno != EINTR) fail_with_errno("write", path_);
      if (written <= 0) continue;
      bytes.remove_prefix(written);
      offset += written;
    }
  }

  // Some file systems tell of a full disk only now. Without it, a power cut could leave a blob that has holes.
  void sync() const {
    if (fdatasync(descriptor_) != 0 && errno != EINVAL) fail_with_errno("write", path_);
  }

 private:
  fs::path path_;
  int descriptor_;
};

std::string hash_of(const fs::path& path, const RemoteFile& file) {
  const bool git = file.hash.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit_ex(context.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail(ErrorKind::internal, "OpenSSL cannot hash {}", file.name);
  }
  if (git) {
    const std::string header = fmt::format("blob {}", file.size);
    EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1);
  }
  std::ifstream stream(path, std::ios::binary);
  std::string buffer(size_t{1} << 20, '\0');
  while (stream.read(buffer.data(), static_cast<std::streamsize>(buffer.size())).gcount() > 0) {
    EVP_DigestUpdate(context.get(), buffer.data(), stream.gcount());
  }
  Digest digest{};
  EVP_DigestFinal_ex(context.get(), digest.data(), nullptr);
  return to_hex(std::span(digest).first(file.hash.size() / 2));
}

// One file on its way into BLOB.incomplete.
class Download {
 public:
  Download(HttpClient& client, const std::string& url_path, const RemoteFile& file, const OpenFile& partial)
      : client_(client), url_path_(url_path), file_(file), partial_(partial) {
    const fs::path& path = partial.path();
    if (fs::file_size(path) > file.size) fs::resize_file(path, 0);
    done_ = fs::file_size(path);
    if (const uintmax_t room = fs::space(path).available; room < file.size - done_) {
      fail(ErrorKind::exhausted, "{} needs {} more in {}, which has {} free", file.name,
           format_bytes(file.size - done_), path.parent_path().string(), format_bytes(room));
    }
    log_info("{} {} ({})", done_ == 0 ? "downloading" : "resuming", file.name, format_bytes(file.size));
  }

  void reach(uint64_t goal) {
    uint64_t furthest = done_;
    for (int fruitless = 0; done_ < goal;) {
      const Response response = fetch_until(goal);
      if (done_ >= goal) return;
      fruitless = done_ > furthest ? 0 : fruitless + 1;
      furthest = std::max(furthest, done_);
      const bool is_told_to_wait = response.retry_after || response.status == 429;
      const bool may_retry = response.transient() && fruitless < (is_told_to_wait ? 6 : 3);
      const std::chrono::seconds pause(response.range_ignored ? 0 : fruitless);
      if (!may_retry || !wait_to_retry(response, file_.name, pause)) {
        const std::string cause = fmt::format("cannot download {}: {}", file_.name, response.failure);
        if (!access_hint(response.status).empty()) throw AccessDenied(cause);
        fail("{}", cause);
      }
      if (response.range_ignored) done_ = 0;
    }
  }

 private:
  // Until the first failure. The hub refuses to send more than 50 GB in one reply, so large files come in ranges.
  Response fetch_until(uint64_t goal) {
    constexpr uint64_t kRangeBytes = uint64_t{256} << 20;
    ProgressBar progress(file_.name, file_.size, format_bytes);
    Response response;
    while (response.ok() && done_ < goal) {
      const uint64_t end = std::min(goal, done_ + kRangeBytes);
      const bool is_bounded = end < file_.size || file_.size > kRangeBytes;
      response =
          client_.get(url_path_, {done_, is_bounded ? std::optional(end) : std::nullopt}, [&](std::string_view piece) {
            if (piece.size() > file_.size - done_) {
              fail("the hub sent more of {} than its {} bytes", file_.name, file_.size);
            }
            partial_.write_at(done_, piece);
            done_ += piece.size();
            progress.update(done_);
          });
      if (response.ok() && done_ < end) response.failure = "the reply ended early";
    }
    return response;
  }

  HttpClient& client_;
  const std::string& url_path_;
  const RemoteFile& file_;
  const OpenFile& partial_;
  uint64_t done_ = 0;
};

void fetch_and_check(HttpClient& client, const std::string& url_path, const RemoteFile& file, const fs::path& blob,
                     const Preview& preview) {
  constexpr uint64_t kPreviewBytes = uint64_t{32} << 20;
  const OpenFile partial(blob.string() + ".incomplete");
  Download download(client, url_path, file, partial);
  if (preview) {
    download.reach(std::min(kPreviewBytes, file.size));
    preview(partial.path());
  }
  download.reach(file.size);
  if (const std::string found = hash_of(partial.path(), file); found != file.hash) {
    fs::remove(partial.path());
    fail("the download of {} has the hash {}, but the hub lists {}; it was discarded, so try again", file.name, found,
         file.hash);
  }
  partial.sync();
  fs::rename(partial.path(), blob);
}

}  // namespace

AccessDenied::AccessDenied(const std::string& cause)
    : Error(ErrorKind::invalid, cause + std::string(access_hint(401))) {}

void download(HttpClient& client, const std::string& url_path, const RemoteFile& file, const fs::path& blob,
              const fs::path& lock, const Preview& preview) {
  const OpenFile guard(lock);
  guard.lock(file.name);
  if (fs::exists(blob)) return;
  try {
    fetch_and_check(client, url_path, file, blob, preview);
  } catch (const std::exception&) {
    // Where there are no locks, another process may finish the same file at any moment, and move it from under us.
    if (!fs::exists(blob)) throw;
  }
}

std::string_view access_hint(long status) {
  return status == 401 || status == 403
             ? ". For a private or gated model, set HF_TOKEN to the token of an account that has access"
             : "";
}

}  // namespace quire::hub
