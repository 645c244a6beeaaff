#include "media/ffmpeg.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/terminal/printable.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

// Readers of one self-contained file. Playlists, such as hls, dash and concat, would open what the file names.
constexpr const char* kFormats =
    "mov,matroska,avi,flv,mpegts,mpeg,asf,ogg,gif,wav,w64,aiff,caf,au,mp3,aac,ac3,flac,amr";
constexpr rlim_t kMaxChildMemory = rlim_t{4} << 30;
constexpr size_t kMaxComplaintBytes = 2048;

Descriptor channel(int number) {
  if (number < 0) fail(ErrorKind::exhausted, "cannot open a channel to ffmpeg: {}", std::strerror(errno));
  return Descriptor(number);
}

struct Pipe {
  Descriptor read;
  Descriptor write;
};

Pipe open_pipe() {
  std::array ends{-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) ends = {-1, -1};
  return {channel(ends[0]), channel(ends[1])};
}

// A file and not a pipe, since an MP4's index may lie at its end.
Descriptor sealed_copy(std::string_view bytes) {
  Descriptor file = channel(memfd_create("medium", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  while (!bytes.empty()) {
    const ssize_t written = write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail(ErrorKind::exhausted, "cannot copy the file for ffmpeg: {}", std::strerror(errno));
    bytes.remove_prefix(written);
  }
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
  return file;
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Ends the process unless it was waited for.
class Child {
 public:
  Child(std::vector<std::string> command, std::array<int, 3> streams, std::string_view what) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; ++i) posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    posix_spawn_file_actions_addclosefrom_np(&actions, 3);
    // The server blocks and ignores signals, which a child would inherit. In a group of its own, the child outlasts a
    // Ctrl-C that lets requests finish.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    // The rest of the environment may hold keys.
    std::vector<std::string> variables{"LD_LIBRARY_PATH=" + environment("LD_LIBRARY_PATH")};
    const int error = posix_spawnp(&id_, command[0].c_str(), &actions, &attributes, c_strings(command).data(),
                                   c_strings(variables).data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error == ENOENT) {
      fail(ErrorKind::unsupported, "reading this {} needs the program {}, which is not on PATH. Install ffmpeg", what,
           command[0]);
    }
    if (error != 0) fail(ErrorKind::internal, "cannot start {}: {}", command[0], std::strerror(error));
    const rlimit memory{kMaxChildMemory, kMaxChildMemory};
    prlimit(id_, RLIMIT_DATA, &memory, nullptr);
  }
  Child(const Child&) = delete;
  ~Child() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    succeeded();
  }

  bool succeeded() {
    int status = -1;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
};

// ffmpeg's first complaint, without the "[mov @ 0x55…] " or the file's name that opens it.
std::string cause_in(std::string_view complaints) {
  std::string_view line = complaints.substr(0, complaints.find('\n'));
  for (const std::string_view opening : {"] ", "/fd/0: "}) {
    if (const size_t at = line.find(opening); at != line.npos) line.remove_prefix(at + opening.size());
  }
  if (line.starts_with("Format not on whitelist")) return "it is not in a container that Quire reads";
  return line.empty() ? "ffmpeg ended without a reason" : printable(line);
}

void run(std::vector<std::string> command, const FfmpegJob& job, const std::function<void(std::string_view)>& take) {
  const Descriptor file = sealed_copy(job.file);
  Pipe output = open_pipe();
  Pipe errors = open_pipe();
  Child child(std::move(command), {file.get(), output.write.get(), errors.write.get()}, job.what);
  output.write = Descriptor();
  errors.write = Descriptor();

  const auto deadline = std::chrono::steady_clock::now() + job.time_limit;
  std::array<pollfd, 2> open{{{output.read.get(), POLLIN, 0}, {errors.read.get(), POLLIN, 0}}};
  std::string buffer(size_t{1} << 16, '\0');
  std::string complaints;
  size_t total = 0;
  while (open[0].fd >= 0 || open[1].fd >= 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail("the {} took more than {} seconds to decode. Send a shorter one", job.what, job.time_limit.count());
    }
    if (poll(open.data(), open.size(), 100) <= 0) continue;
    for (pollfd& stream : open) {
      if (stream.revents == 0) continue;
      const ssize_t count = read(stream.fd, buffer.data(), buffer.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) {
        stream.fd = -1;
      } else if (stream.fd == errors.read.get()) {
        if (complaints.size() < kMaxComplaintBytes) complaints.append(buffer, 0, count);
      } else {
        total += count;
        if (total > job.max_output_bytes) {
          fail("the {} decodes to more than the limit of {} bytes. Send a shorter one", job.what, job.max_output_bytes);
        }
        take(std::string_view(buffer).substr(0, count));
      }
    }
  }
  if (!child.succeeded()) {
    fail("the {} cannot be decoded: {}", job.what, cause_in(complaints.substr(0, kMaxComplaintBytes)));
  }
  // It reports success after these, having read only a part.
  for (const char* sign : {"partial file", "File ended prematurely"}) {
    if (complaints.find(sign) == std::string::npos) continue;
    fail("the {} is cut short; `ffmpeg -i FILE -c copy rest.mkv` saves what is there", job.what);
  }
}

std::vector<std::string> command_for(const char* program, const FfmpegJob& job) {
  std::vector<std::string> command{program, "-hide_banner"};
  const auto add = [&](const char* option, std::string value) {
    command.emplace_back(option);
    command.push_back(std::move(value));
  };
  add("-loglevel", "error");
  add("-protocol_whitelist", "file");
  add("-format_whitelist", kFormats);
  add("-max_pixels", std::to_string(job.max_pixels));
  add("-threads", "2");
  add("-i", "file:/proc/self/fd/0");
  command.insert(command.end(), job.options.begin(), job.options.end());
  return command;
}

}  // namespace

void run_ffmpeg(const FfmpegJob& job, const std::function<void(std::string_view)>& take) {
  std::vector<std::string> command = command_for("ffmpeg", job);
  command.insert(command.begin() + 1, "-nostdin");
  command.emplace_back("pipe:1");
  run(std::move(command), job, take);
}

std::string run_ffprobe(const FfmpegJob& job) {
  std::string printed;
  run(command_for("ffprobe", job), job, [&](std::string_view piece) { printed += piece; });
  return printed;
}

}  // namespace quire
