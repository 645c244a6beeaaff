#include "engine/cache/connectors/lmcache.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <system_error>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/cache/connectors/lmcache_wire.h"

namespace quire {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct Failure {
  Miss miss;
  std::string cause;
};

[[noreturn]] void give_up(int code) { throw Failure{Miss::unavailable, std::generic_category().message(code)}; }

// One connection. After a failure it leaves the server alone for a while, so that each request does not wait anew.
class Link {
 public:
  Link(const LmcacheOptions& options, Clock::duration timeout) : options_(options), timeout_(timeout) {}

  // Runs `talk`, which sends and receives.
  std::optional<Miss> exchange(const std::function<std::optional<Miss>()>& talk) {
    if (Clock::now() < retry_at_) return Miss::unavailable;
    deadline_ = Clock::now() + timeout_;
    try {
      if (!is_sound()) connect();
      const std::optional<Miss> miss = talk();
      pause_ = kFirstPause;
      return miss;
    } catch (const Failure& failure) {
      if (pause_ == kFirstPause) log_warning("LMCache at {}:{}: {}", options_.host, options_.port, failure.cause);
      hang_up();
      retry_at_ = Clock::now() + pause_;
      pause_ = std::min(2 * pause_, kLongestPause);
      return failure.miss;
    }
  }

  void hang_up() { socket_ = Descriptor(); }

  void send(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      await(POLLOUT);
      bytes = bytes.subspan(moved(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
    }
  }

  void receive(std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      // The server sends a reply in two parts, and Nagle's algorithm holds the second until the first is acknowledged.
      turn_on(TCP_QUICKACK);
      await(POLLIN);
      bytes = bytes.subspan(moved(recv(socket_.get(), bytes.data(), bytes.size(), 0)));
    }
  }

  LmcacheReply ask(LmcacheCommand command, const EntryName& name) {
    send(lmcache_request(command, name));
    std::array<std::byte, kLmcacheReplyBytes> bytes{};
    receive(bytes);
    const std::optional<LmcacheReply> reply = parse_lmcache_reply(bytes);
    if (!reply) throw Failure{Miss::corrupt, "its reply is not of the lm:// protocol"};
    return *reply;
  }

  std::optional<Miss> exists(const EntryName& name) {
    return ask(LmcacheCommand::exist, name).found ? std::nullopt : std::optional(Miss::absent);
  }

 private:
  static constexpr std::chrono::seconds kFirstPause = 1s;
  static constexpr std::chrono::seconds kLongestPause = 30s;

  // Between exchanges there is something to read only if the server has hung up.
  bool is_sound() const {
    pollfd watched{socket_.get(), POLLIN, 0};
    return socket_ && poll(&watched, 1, 0) == 0;
  }

  void connect() {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int code = getaddrinfo(options_.host.c_str(), options_.port.c_str(), &hints, &found); code != 0) {
      throw Failure{Miss::unavailable, gai_strerror(code)};
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, freeaddrinfo);
    int code = 0;
    for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
      code = connect_to(*address);
      if (code == 0) return turn_on(TCP_NODELAY);
    }
    give_up(code);
  }

  int connect_to(const addrinfo& address) {
    hang_up();
    socket_ = Descriptor(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket_) return errno;
    if (::connect(socket_.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) return errno;
    await(POLLOUT);
    int code = 0;
    socklen_t size = sizeof code;
    return getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &code, &size) == 0 ? code : errno;
  }

  void turn_on(int option) {
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, option, &on, sizeof on);
  }

  void await(short event) {
    pollfd watched{socket_.get(), event, 0};
    while (true) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
      if (left <= 0ms) throw Failure{Miss::timeout, "no answer within --kv-offloading-timeout"};
      if (poll(&watched, 1, static_cast<int>(left.count())) > 0) return;
    }
  }

  static size_t moved(ssize_t count) {
    if (count == 0) give_up(ECONNRESET);
    if (count < 0 && errno != EAGAIN && errno != EINTR) give_up(errno);
    return static_cast<size_t>(std::max<ssize_t>(count, 0));
  }

  LmcacheOptions options_;
  Clock::duration timeout_;
  Descriptor socket_;
  Clock::time_point deadline_;
  Clock::time_point retry_at_;
  std::chrono::seconds pause_ = kFirstPause;
};

class Lmcache final : public Connector {
 public:
  Lmcache(const LmcacheOptions& options, Clock::duration timeout)
      : options_(options), reader_(options, timeout), writer_(options, timeout) {}

  std::string_view name() const override { return "lmcache"; }
  bool reads() const override { return options_.reads; }
  bool writes() const override { return options_.writes; }

  std::optional<Miss> probe(const EntryName& name) override {
    return reader_.exchange([&] { return reader_.exists(name); });
  }

  std::optional<Miss> read(const EntryName& name, size_t limit, std::vector<std::byte>& entry) override {
    return reader_.exchange([&]() -> std::optional<Miss> {
      const LmcacheReply reply = reader_.ask(LmcacheCommand::get, name);
      if (!reply.found) return Miss::absent;
      if (reply.length > limit) {
        reader_.hang_up();
        return Miss::foreign;
      }
      entry.resize(reply.length);
      reader_.receive(entry);
      return std::nullopt;
    });
  }

  bool refresh(const EntryName& name) override {
    return !writer_.exchange([&] { return writer_.exists(name); });
  }

  // The server does not answer a put, so a question after it tells that it has arrived.
  void write(const Entry& entry, const EntryHeader& header) override {
    const std::optional<Miss> miss = writer_.exchange([&] {
      writer_.send(lmcache_request(LmcacheCommand::put, entry.name, header.size() + entry.page.size()));
      writer_.send(header);
      writer_.send(entry.page);
      return writer_.exists(entry.name);
    });
    if (miss) fail(ErrorKind::exhausted, "LMCache at {}:{} did not take an entry", options_.host, options_.port);
  }

 private:
  LmcacheOptions options_;
  Link reader_;
  Link writer_;
};

}  // namespace

std::unique_ptr<Connector> open_lmcache(const LmcacheOptions& options, std::chrono::nanoseconds timeout) {
  return std::make_unique<Lmcache>(options, timeout);
}

}  // namespace quire
