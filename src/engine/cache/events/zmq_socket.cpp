#include "engine/cache/events/zmq_socket.h"

#include <zmq.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/modules/shared_library.h"

namespace quire {
namespace {

constexpr int kLingerMilliseconds = 1000;
constexpr int64_t kLargestMessage = 4096;  // A peer sends only subscriptions and sequence numbers.

#define QUIRE_ZMQ(name) decltype(&zmq_##name) name = reinterpret_cast<decltype(&zmq_##name)>(symbol("zmq_" #name))
struct Library : SharedLibrary {
  Library() : SharedLibrary("libzmq.so.5", "ZeroMQ", "libzmq5") {}
  QUIRE_ZMQ(ctx_new);
  QUIRE_ZMQ(ctx_term);
  QUIRE_ZMQ(socket);
  QUIRE_ZMQ(close);
  QUIRE_ZMQ(setsockopt);
  QUIRE_ZMQ(getsockopt);
  QUIRE_ZMQ(bind);
  QUIRE_ZMQ(connect);
  QUIRE_ZMQ(send);
  QUIRE_ZMQ(recv);
  QUIRE_ZMQ(poll);
  QUIRE_ZMQ(strerror);
};
#undef QUIRE_ZMQ

const Library& zmq() {
  static const Library library;
  return library;
}

void set_option(void* socket, int option, auto value) { zmq().setsockopt(socket, option, &value, sizeof value); }

// An IPv6 address stands in brackets.
void allow_ipv6(void* socket, const std::string& endpoint) {
  set_option(socket, ZMQ_IPV6, int{endpoint.find('[') != std::string::npos});
}

}  // namespace

ZmqSocket::ZmqSocket(Kind kind, int queue)
    : context_(zmq().ctx_new(), zmq().ctx_term),
      socket_(zmq().socket(context_.get(), kind == Kind::publisher ? ZMQ_PUB : ZMQ_ROUTER), zmq().close) {
  if (!socket_) fail(ErrorKind::internal, "cannot make a ZeroMQ socket: {}", zmq().strerror(errno));
  set_option(socket_.get(), ZMQ_SNDHWM, queue);
  set_option(socket_.get(), ZMQ_LINGER, kLingerMilliseconds);
  set_option(socket_.get(), ZMQ_MAXMSGSIZE, kLargestMessage);
}

std::string ZmqSocket::bind(const std::string& endpoint) {
  allow_ipv6(socket_.get(), endpoint);
  if (zmq().bind(socket_.get(), endpoint.c_str()) != 0) fail("cannot bind {}: {}", endpoint, zmq().strerror(errno));
  std::array<char, 1024> bound{};
  size_t size = bound.size();
  zmq().getsockopt(socket_.get(), ZMQ_LAST_ENDPOINT, bound.data(), &size);
  return bound.data();
}

void ZmqSocket::connect(const std::string& endpoint) {
  allow_ipv6(socket_.get(), endpoint);
  if (zmq().connect(socket_.get(), endpoint.c_str()) != 0) {
    fail("cannot connect to {}: {}", endpoint, zmq().strerror(errno));
  }
}

void ZmqSocket::send(std::initializer_list<std::string_view> frames) {
  for (const std::string_view& frame : frames) {
    const int flags = ZMQ_DONTWAIT | (&frame + 1 == frames.end() ? 0 : ZMQ_SNDMORE);
    while (zmq().send(socket_.get(), frame.data(), frame.size(), flags) < 0 && errno == EINTR) {
    }
  }
}

std::vector<std::string> ZmqSocket::receive() {
  std::vector<std::string> frames;
  for (int more = 1; more != 0;) {
    std::array<char, 256> frame{};
    const int size = zmq().recv(socket_.get(), frame.data(), frame.size(), ZMQ_DONTWAIT);
    if (size < 0) return {};
    frames.emplace_back(frame.data(), std::min(static_cast<size_t>(size), frame.size()));
    size_t option_size = sizeof more;
    zmq().getsockopt(socket_.get(), ZMQ_RCVMORE, &more, &option_size);
  }
  return frames;
}

void ZmqSocket::await(int descriptor) {
  std::array<zmq_pollitem_t, 2> items = {{{socket_.get(), 0, ZMQ_POLLIN, 0}, {nullptr, descriptor, ZMQ_POLLIN, 0}}};
  zmq().poll(items.data(), static_cast<int>(items.size()), -1);
}

}  // namespace quire
