#pragma once

// Asio is slow to compile, so only http_server.cpp includes this file, and the class is defined here whole.

#include <array>
#include <atomic>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <memory>
#include <optional>
#include <string>

#include "base/log.h"
#include "server/http/counted.h"
#include "server/http/request_parser.h"
#include "server/http/workers.h"
#include "server/router.h"

namespace quire::server {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<asio::generic::stream_protocol, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;
template <typename T = void>
using Task = asio::awaitable<T, Executor>;

// Makes an operation awaitable, with its error stored and not thrown.
inline auto into(ErrorCode& error) { return asio::redirect_error(asio::use_awaitable_t<Executor>(), error); }

inline Clock::duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// Wakes the one coroutine that waits on it, which then looks again at whatever it waits for. For one thread.
class Signal {
 public:
  explicit Signal(const Executor& executor) : timer_(executor, Clock::time_point::max()) {}
  auto wait() { return timer_.async_wait(into(ignored_)); }
  void notify() { timer_.cancel(); }

 private:
  Timer timer_;
  ErrorCode ignored_;
};

// What all connections share.
struct Site {
  const ServerOptions& options;
  Router& router;
  asio::ssl::context* tls;
  Workers& workers;
  int max_connections;
  std::atomic<int64_t> connections = 0;
  std::atomic<int64_t> open_requests = 0;
};

// One client, on one thread. A read is always pending beside the coroutine that answers, so that a client who leaves is
// noticed at once, whether or not anything is being written to it.
//
// A client that has left and one that has only closed its sending half look the same, until something is written to
// them: then the first resets the connection. So once its input ends, a reply that is not ready is preceded by probes.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Socket socket)
      : site_(site),
        socket_(std::move(socket)),
        unparsed_(site.router.memory()),
        news_(socket_.get_executor()),
        room_(socket_.get_executor()) {
    if (site_.tls != nullptr) tls_.emplace(socket_, *site_.tls);
    is_one_too_many_ = ++site_.connections > site_.max_connections;
  }
  ~Connection() { --site_.connections; }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  void start() { spawn(converse()); }

  // Called a few times a second, in place of a timer for each read and write.
  void tick(Clock::time_point now) {
    if (now > deadline_ && !is_reading_) close();
    if (now > deadline_) news_.notify();
    if (now > next_keep_alive_ || now > next_probe_) news_.notify();
  }

  // Ends an open reply with an error, and then the connection.
  void stop() {
    stopping_ = true;
    news_.notify();
  }

  void close() {
    ErrorCode ignored;
    socket_.close(ignored);
    closed_ = true;
    news_.notify();
    room_.notify();
  }

 private:
  static constexpr size_t kMaxInboxBytes = size_t{256} << 10;
  static constexpr size_t kUncountedInboxBytes = size_t{32} << 10;
  static constexpr size_t kSmallRequestBytes = size_t{16} << 10;  // One so small is read whatever the others hold.
  static constexpr size_t kLargePieceBytes = size_t{1} << 20;     // Too much to copy or to free on this thread.
  static constexpr size_t kKeptBytes = size_t{16} << 10;          // Of a buffer, between uses.
  static constexpr double kLeastBytesPerSecond = 4096;
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  static constexpr std::chrono::seconds kLingerTime{2};
  // Behind a TCP proxy it takes a few probes to find that a client has gone. Each wait is three times the last.
  static constexpr std::chrono::milliseconds kFirstProbeWait{250};
  static constexpr std::chrono::hours kLongestProbeWait{1};

  void spawn(Task<> task) {
    asio::co_spawn(socket_.get_executor(), std::move(task), [self = shared_from_this()](std::exception_ptr error) {
      try {
        if (error) std::rethrow_exception(error);
      } catch (const std::exception& cause) {
        log_error("a connection failed: {}", cause.what());
        self->close();
      }
    });
  }

  void await_client() { deadline_ = Clock::now() + from_seconds(site_.options.client_timeout); }

  Task<> converse() {
    await_client();
    if (tls_) {
      ErrorCode error;
      co_await tls_->async_handshake(asio::ssl::stream_base::server, into(error));
      if (error) co_return close();
    }
    spawn(receive());
    for (bool again = true; again;) again = co_await exchange();

    // Closing with bytes unread would reset the connection, and the client might lose the last answer.
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    deadline_ = Clock::now() + kLingerTime;
    while (!input_ended_ && !closed_ && !stopping_) {
      inbox_.clear();
      room_.notify();
      co_await news_.wait();
    }
    close();
  }

  Task<> receive() {
    std::array<char, 8192> buffer;
    ErrorCode error;
    while (!error && !closed_) {
      if (inbox_.size() >= kMaxInboxBytes) {
        co_await room_.wait();
        continue;
      }
      size_t size = 0;
      if (tls_) {
        size = co_await tls_->async_read_some(asio::buffer(buffer), into(error));
      } else {
        size = co_await socket_.async_read_some(asio::buffer(buffer), into(error));
      }
      inbox_.append(buffer.data(), size);
      if (!count_inbox()) close();
      news_.notify();
    }
    input_ended_ = true;
    next_probe_ = Clock::now();
    if (!closed_ && (error == asio::error::eof || error == asio::ssl::error::stream_truncated)) {
      co_await socket_.async_wait(Socket::wait_error, into(error));
    }
    client_left_ = true;
    news_.notify();
  }

  // Says whether there is room for it. Only a very long head, or requests that are sent ahead, can need any.
  bool count_inbox() {
    try {
      unparsed_.resize(inbox_.size() > kUncountedInboxBytes ? inbox_.size() : 0);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  Task<> send(std::string_view bytes) {
    while (!bytes.empty() && !closed_) {
      await_client();
      ErrorCode error;
      size_t size = 0;
      if (tls_) {
        size = co_await tls_->async_write_some(asio::buffer(bytes), into(error));
      } else {
        size = co_await socket_.async_write_some(asio::buffer(bytes), into(error));
      }
      bytes.remove_prefix(size);
      if (error) close();
    }
    deadline_ = kNever;
  }

  // Reads the head, or where that is there already, the body. False where the request will never come.
  Task<bool> read_part(RequestParser& parser, MemoryLease& held) {
    const bool is_body = parser.has_head();
    const Clock::time_point start = Clock::now();
    const double timeout = site_.options.client_timeout;
    await_client();
    bool arrived = false;
    bool begun = is_body;
    for (is_reading_ = true;;) {
      const bool has_news = !inbox_.empty();
      begun |= has_news;
      if (!parser.done()) parser.feed(inbox_);
      count_inbox();
      room_.notify();
      const size_t bytes = parser.body_bytes();
      try {
        if (const size_t all = parser.request().head_bytes() + bytes; all > kSmallRequestBytes) held.admit(all);
      } catch (const Error& error) {
        parser.refuse(api::to_failure(error));
      }
      arrived = parser.failure() || (is_body ? parser.done() : parser.has_head());
      if (arrived || input_ended_ || closed_ || stopping_) break;

      // A head has one deadline in all. A body earns more time by coming.
      if (is_body && has_news) {
        const double earned = static_cast<double>(bytes) / kLeastBytesPerSecond;
        deadline_ = std::min(start + from_seconds(earned), Clock::now()) + from_seconds(timeout);
      }
      if (Clock::now() > deadline_) {
        // An idle connection gets no answer, which its client might take for that of its next request.
        arrived = begun;
        parser.refuse({408, fmt::format("the request came too slowly; --client-timeout is {} s", timeout)});
        break;
      }
      co_await news_.wait();
    }
    is_reading_ = false;
    deadline_ = kNever;
    co_return arrived;
  }

  // Runs `job` on a worker, and lets this thread serve others meanwhile.
  Task<> offload(const std::function<void()>& job) {
    bool finished = false;
    std::exception_ptr error;
    site_.workers.post([&, executor = socket_.get_executor()] {
      try {
        job();
      } catch (...) {
        error = std::current_exception();
      }
      asio::post(executor, [this, &finished] {
        finished = true;
        news_.notify();
      });
    });
    while (!finished) co_await news_.wait();
    if (error) std::rethrow_exception(error);
  }

  Wake make_wake() {
    return [weak = weak_from_this(), executor = socket_.get_executor()] {
      asio::post(executor, [weak] {
        if (const std::shared_ptr<Connection> self = weak.lock()) {
          self->has_output_ = true;
          self->news_.notify();
        }
      });
    };
  }

  // One request and its answer. Says whether another may follow.
  Task<bool> exchange() {
    RequestParser parser;
    HttpRequest& request = parser.request();
    Router& router = site_.router;
    MemoryLease held(router.memory());  // For the head and the body.
    bool arrived = co_await read_part(parser, held);
    if (!arrived) co_return false;
    const Counted open(site_.open_requests);

    ModelRegistry::Visit visit(router.models(), make_wake());
    std::optional<HttpResponse> response;
    if (is_one_too_many_) {
      response = router.refuse(request,
                               {503, fmt::format("the server has its limit of {} connections", site_.max_connections)});
    } else if (!parser.failure()) {
      response = router.screen(request);
    }
    if (!response && !parser.failure()) {
      if (lower_case(request.header("expect")) == "100-continue") co_await send("HTTP/1.1 100 Continue\r\n\r\n");
      arrived = co_await read_part(parser, held);
      if (!arrived) co_return false;
    }
    if (!response && parser.failure()) response = router.refuse(request, *parser.failure());
    if (!response) co_await handle(request, visit, response);
    if (!response) co_return false;
    std::string().swap(request.body);
    held.shrink(request.head_bytes());
    if (inbox_.capacity() > kKeptBytes) inbox_.shrink_to_fit();

    request.keep_alive &= parser.done() && !parser.failure() && !is_one_too_many_ && !router.draining() &&
                          !(request.is_http_1_0 && response->reply.streamed());
    const bool whole = co_await respond(request, *response);
    if (site_.options.access_log) {
      const std::string& reason = response->reply.reason();
      log_info("{} {:.200} {} {:.3f} s{}{:.300}", request.method, request.path(),
               whole ? std::to_string(response->reply.status()) : "abandoned",
               request.method.empty() ? 0 : std::chrono::duration<double>(Clock::now() - request.received).count(),
               reason.empty() ? "" : ": ", reason);
    }
    co_return whole&& request.keep_alive;
  }

  // No thread waits while the request's model loads. `response` stays unset where the client leaves meanwhile.
  Task<> handle(const HttpRequest& request, ModelRegistry::Visit& visit, std::optional<HttpResponse>& response) {
    const std::function<void()> job = [&, wake = make_wake()] { response = site_.router.handle(request, visit, wake); };
    while (!response) {
      has_output_ = false;
      co_await offload(job);
      while (!response && !has_output_) {
        if (client_left_ || closed_) co_return;
        if (stopping_) {
          response = site_.router.refuse(request, {503, "the server shut down before the model was loaded"});
        } else {
          co_await news_.wait();
        }
      }
    }
  }

  // Says whether all of it was sent.
  Task<bool> respond(const HttpRequest& request, HttpResponse& response) {
    api::Reply& reply = response.reply;
    const bool chunked = reply.streamed() && !request.is_http_1_0;
    std::string wire;
    std::string piece;
    bool finished = false;
    const std::function<void()> poll = [&] { finished = reply.poll(piece); };
    const std::function<void()> free_piece = [&] { std::string().swap(piece); };
    const std::function<void()> abandon = [&] { reply.abort({503, "the client has left"}); };
    if (reply.streamed()) wire = format_head(response, chunked ? "Transfer-Encoding: chunked" : "", request.keep_alive);

    size_t probed_bytes = 0;  // Of the head of a reply that is not streamed.
    Clock::duration probe_wait = kFirstProbeWait;
    if (input_ended_) next_probe_ = Clock::now();
    has_output_ = true;
    for (bool is_first = true; !finished && !closed_; is_first = false, wire.clear(), piece.clear()) {
      if (!is_first && Clock::now() >= next_probe_) {
        next_probe_ = Clock::now() + probe_wait;
        probe_wait = std::min<Clock::duration>(3 * probe_wait, kLongestProbeWait);
        co_await probe(reply, chunked, probed_bytes);
      }
      if (stopping_) {
        const std::optional<Error> failure = site_.router.engine_failure();
        reply.abort({503, failure ? failure->what() : "the server shut down before the reply was finished"});
      }
      if (!std::exchange(has_output_, false) && !stopping_) {
        if (client_left_ || closed_) break;
        if (Clock::now() <= next_keep_alive_) {
          co_await news_.wait();
          continue;
        }
        piece = reply.filler();
      } else if (reply.slow_to_poll()) {
        co_await offload(poll);
      } else {
        poll();
      }

      // A large piece is sent from where it lies, between what precedes it and what follows.
      std::string tail;
      if (reply.streamed()) {
        frame_event(wire, piece.size(), tail, chunked, finished);
      } else if (finished) {
        wire = format_head(response, fmt::format("Content-Length: {}", piece.size()), request.keep_alive);
        wire.erase(0, probed_bytes);
        if (request.method == "HEAD") piece.clear();
      }
      if (piece.size() < kLargePieceBytes) {
        co_await send(wire.append(piece).append(tail));
      } else {
        co_await send(wire);
        co_await send(piece);
        co_await send(tail);
        co_await offload(free_piece);
      }
      if (wire.capacity() > kKeptBytes) std::string().swap(wire);
      if (piece.capacity() > kKeptBytes) std::string().swap(piece);
      if (client_left_) break;
    }
    next_keep_alive_ = kNever;
    if (reply.slow_to_poll()) co_await offload(abandon);
    co_return finished && !closed_;
  }

  // Writes what changes no reply: filler in a stream, or else one more of the bytes that every head starts with.
  Task<> probe(const api::Reply& reply, bool chunked, size_t& probed_bytes) {
    std::string bytes;
    if (reply.streamed()) {
      std::string tail;
      frame_event(bytes, reply.filler().size(), tail, chunked, false);
      bytes.append(reply.filler()).append(tail);
    } else if (probed_bytes < kStartOfHead.size()) {
      bytes = kStartOfHead[probed_bytes++];
    }
    co_await send(bytes);
  }

  // Adds what goes before and after `size` bytes of a stream.
  void frame_event(std::string& before, size_t size, std::string& after, bool chunked, bool last) {
    if (chunked && size > 0) {
      fmt::format_to(std::back_inserter(before), "{:x}\r\n", size);
      after += "\r\n";
    }
    if (chunked && last) after += "0\r\n\r\n";
    const double interval = site_.options.sse_keep_alive_interval;
    if (interval > 0 && (size > 0 || !before.empty())) next_keep_alive_ = Clock::now() + from_seconds(interval);
  }

  Site& site_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  std::string inbox_;     // Received and not yet parsed.
  MemoryLease unparsed_;  // For the inbox, once it is large.
  Signal news_;           // For the coroutine that answers.
  Signal room_;           // For the one that reads, when the inbox was full.
  Clock::time_point deadline_ = kNever;
  Clock::time_point next_keep_alive_ = kNever;
  Clock::time_point next_probe_ = kNever;
  bool is_one_too_many_ = false;
  bool is_reading_ = false;  // The reader then looks after the deadline.
  bool has_output_ = false;
  bool input_ended_ = false;
  bool client_left_ = false;
  bool stopping_ = false;
  bool closed_ = false;
};

}  // namespace quire::server
