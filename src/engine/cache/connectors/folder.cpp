#include "engine/cache/connectors/folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "base/checked.h"
#include "base/descriptor.h"
#include "base/log.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".qkv";
constexpr std::string_view kUnfinished = ".qkv-partial-";  // Then six random letters.
constexpr time_t kAbandonedSeconds = 60;

size_t bytes_on_disk(size_t bytes) { return round_up(bytes, size_t{4096}); }

Miss miss_of(int code) { return code == ENOENT ? Miss::absent : code == ELOOP ? Miss::foreign : Miss::unavailable; }

[[noreturn]] void fail_to_write(const fs::path& path) {
  fail(ErrorKind::exhausted, "cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

// Calls read() or write() until all is moved.
template <typename Byte>
bool move_all(auto call, const Descriptor& file, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = call(file.get(), bytes.data(), bytes.size());
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) bytes = bytes.subspan(static_cast<size_t>(count));
  }
  return true;
}

// What cannot be listed, or vanishes meanwhile, is left out.
std::vector<fs::path> children_of(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code code;
  for (fs::directory_iterator child(folder, code); !code && child != fs::directory_iterator(); child.increment(code)) {
    children.push_back(child->path());
  }
  return children;
}

struct StoredFile {
  std::pair<time_t, long> used_at;
  size_t bytes = 0;
  std::string path;
};

// The entries of every fingerprint, and no file of anyone else's. Deletes what a killed writer left.
std::vector<StoredFile> sweep(const fs::path& root) {
  std::vector<StoredFile> files;
  for (const fs::path& model : children_of(root)) {
    if (!is_fingerprint(model.filename().native())) continue;
    for (const fs::path& shard : children_of(model)) {
      for (const fs::path& path : children_of(shard)) {
        const bool is_unfinished = path.extension().native().starts_with(kUnfinished);
        struct stat status{};
        if (!is_unfinished && path.extension() != kExtension) continue;
        if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
        if (is_unfinished && status.st_mtime + kAbandonedSeconds < time(nullptr) && unlink(path.c_str()) == 0) continue;
        const std::pair used_at(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
        files.push_back({used_at, bytes_on_disk(static_cast<size_t>(status.st_size)), path.native()});
      }
    }
  }
  return files;
}

class Folder final : public Connector {
 public:
  Folder(fs::path root, size_t limit_bytes, bool writes)
      : root_(std::move(root)), limit_bytes_(limit_bytes), writes_(writes) {}

  std::string_view name() const override { return "folder"; }
  bool writes() const override { return writes_; }

  std::optional<Miss> probe(const EntryName& name) override {
    if (access(path_of(name).c_str(), F_OK) == 0) return std::nullopt;
    return miss_of(errno);
  }

  std::optional<Miss> read(const EntryName& name, size_t limit, std::vector<std::byte>& entry) override {
    const Descriptor file(open(path_of(name).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    struct stat status{};
    if (!file || fstat(file.get(), &status) != 0) return miss_of(errno);
    const auto size = static_cast<size_t>(status.st_size);
    if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || size > limit) return Miss::foreign;
    entry.resize(size);
    if (!move_all(::read, file, std::span(entry))) return Miss::unavailable;
    futimens(file.get(), nullptr);
    return std::nullopt;
  }

  bool refresh(const EntryName& name) override {
    return utimensat(AT_FDCWD, path_of(name).c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0;
  }

  // Nothing is synced: a file that a power cut leaves incomplete fails its checksum.
  void write(const Entry& entry, const EntryHeader& header) override {
    const size_t bytes = bytes_on_disk(header.size() + entry.page.size());
    if (bytes > room_bytes_) make_room(bytes);
    const fs::path path = path_of(entry.name);
    for (const fs::path& folder : {root_, path.parent_path().parent_path(), path.parent_path()}) {
      if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_to_write(folder);
    }
    std::string unfinished = fs::path(path).replace_extension(kUnfinished).native() + "XXXXXX";
    Descriptor file(mkostemp(unfinished.data(), O_CLOEXEC));  // For its owner only.
    if (!file) fail_to_write(path);
    if (!move_all(::write, file, std::span<const std::byte>(header)) || !move_all(::write, file, entry.page) ||
        close(file.release()) != 0 || rename(unfinished.c_str(), path.c_str()) != 0) {
      const int code = errno;
      unlink(unfinished.c_str());
      errno = code;
      fail_to_write(path);
    }
    room_bytes_ -= bytes;
  }

 private:
  fs::path path_of(const EntryName& name) const {
    const std::string prefix = to_hex(name.key.prefix);
    return root_ / name.fingerprint / prefix.substr(0, 2) / fmt::format("{}-{}{}", prefix, name.key.part, kExtension);
  }

  // Frees a tenth of the limit, and looks again once that is written, so that other engines' files are counted too.
  void make_room(size_t bytes) {
    if (bytes > limit_bytes_) fail(ErrorKind::exhausted, "one entry is larger than --kv-offloading-dir-size");
    const size_t room = std::max(bytes, limit_bytes_ / 10);
    std::vector<StoredFile> files = sweep(root_);
    std::ranges::sort(files, std::greater{}, &StoredFile::used_at);
    size_t newer = 0;
    for (const StoredFile& file : files) {
      newer += file.bytes;
      if (newer <= limit_bytes_ - room) continue;
      if (unlink(file.path.c_str()) != 0 && errno != ENOENT) fail_to_write(file.path);
      const fs::path shard = fs::path(file.path).parent_path();
      if (rmdir(shard.c_str()) == 0) rmdir(shard.parent_path().c_str());
    }
    room_bytes_ = room;
  }

  fs::path root_;
  size_t limit_bytes_;
  bool writes_;
  size_t room_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Connector> open_folder(const fs::path& root, size_t limit_bytes) {
  std::error_code code;
  if (fs::create_directories(root, code)) fs::permissions(root, fs::perms::owner_all, code);
  if (!code && access(root.c_str(), R_OK | X_OK) != 0) code.assign(errno, std::generic_category());
  if (code) fail("--kv-offloading-dir: cannot use {}: {}", root.string(), code.message());
  const bool writes = access(root.c_str(), W_OK) == 0;
  if (!writes) log_warning("{} cannot be written, so its entries are only read", root.string());
  return std::make_unique<Folder>(fs::absolute(root), limit_bytes, writes);
}

}  // namespace quire
