#include "checkpoint/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "base/sha256.h"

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
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_with_errno("write", path_);
  }
  ~OpenFile() { close(descriptor_); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  // The same kind of lock as huggingface_hub takes. It lasts until the file is closed.
  void lock(const std::string& purpose) const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
    if (errno == EWOULDBLOCK) log_info("waiting for another process that is downloading {}", purpose);
    while (flock(descriptor_, LOCK_EX) != 0) {
      if (errno != EINTR) fail_with_errno("lock", path_);
    }
  }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail_with_errno("write", path_);
      if (written > 0) bytes.remove_prefix(written);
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

Response fetch_the_rest(HttpClient& client, const std::string& url_path, const RemoteFile& file,
                        const OpenFile& partial, uint64_t& done) {
  ProgressBar progress(file.name, file.size, format_bytes);
  Response response = client.get(url_path, done, [&](std::string_view piece) {
    if (piece.size() > file.size - done) fail("the hub sent more of {} than its {} bytes", file.name, file.size);
    partial.append(piece);
    done += piece.size();
    progress.update(done);
  });
  if (response.ok() && done < file.size) response.failure = "the reply ended early";
  return response;
}

void complete(HttpClient& client, const std::string& url_path, const RemoteFile& file, const fs::path& path) {
  constexpr int kMostFruitlessTries = 3;
  const OpenFile partial(path);
  if (fs::file_size(path) > file.size) fs::resize_file(path, 0);
  uint64_t done = fs::file_size(path);
  if (const uintmax_t room = fs::space(path).available; room < file.size - done) {
    fail(ErrorKind::exhausted, "{} needs {} more in {}, which has {} free", file.name, format_bytes(file.size - done),
         path.parent_path().string(), format_bytes(room));
  }
  log_info("{} {} ({})", done == 0 ? "downloading" : "resuming", file.name, format_bytes(file.size));
  uint64_t furthest = done;
  for (int fruitless = 0; done < file.size;) {
    const Response response = fetch_the_rest(client, url_path, file, partial, done);
    if (done == file.size) return;
    fruitless = done > furthest ? 0 : fruitless + 1;
    furthest = std::max(furthest, done);
    if (!response.transient() || fruitless == kMostFruitlessTries) {
      fail("cannot download {}: {}{}", file.name, response.failure, access_hint(response.status));
    }
    log_warning("retrying {}: {}", file.name, response.failure);
    if (response.range_ignored) {
      done = 0;
      fs::resize_file(path, 0);
    } else {
      std::this_thread::sleep_for(std::chrono::seconds(fruitless));
    }
  }
}

}  // namespace

void download(HttpClient& client, const std::string& url_path, const RemoteFile& file, const fs::path& blob,
              const fs::path& lock) {
  const OpenFile guard(lock);
  guard.lock(file.name);
  if (fs::exists(blob)) return;
  const fs::path partial = blob.string() + ".incomplete";
  complete(client, url_path, file, partial);
  if (const std::string found = hash_of(partial, file); found != file.hash) {
    fs::remove(partial);
    fail("the download of {} has the hash {}, but the hub lists {}; it was discarded, so try again", file.name, found,
         file.hash);
  }
  OpenFile(partial).sync();
  fs::rename(partial, blob);
}

std::string_view access_hint(long status) {
  return status == 401 || status == 403
             ? ". For a private or gated model, set HF_TOKEN to the token of an account that has access"
             : "";
}

}  // namespace quire::hub
