#include "server/http_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <thread>

#include "base/files.h"
#include "server/http/connection.h"
#include "server/http/listener.h"

namespace quire::server {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kTick = 100ms;
constexpr Clock::duration kStatisticsInterval = 10s;
constexpr Clock::duration kLastWordsTime = 1s;  // For the errors that end open replies at a shutdown.
// A signalled server is gone this long after it cut its requests off, and need not be before the default timeout is up.
constexpr Clock::duration kExitTime = 4s;

// Nothing interrupts a grammar's compiling or a step of the model, and either may outlast the time that is left.
void exit_by(Clock::time_point deadline) {
  std::thread([deadline] {
    std::this_thread::sleep_until(deadline);
    log_error("exiting without waiting any longer for work that was cut off");
    std::_Exit(0);
  }).detach();
}

// nohup leaves it so.
bool is_ignored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

asio::ssl::context make_tls_context(const ServerOptions& options) {
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  ErrorCode error;
  const auto check = [&](std::string_view flag, const std::string& path) {
    if (error) fail("{} {}: {}", flag, path, error.message());
  };
  if (options.ssl_certfile.empty()) fail("TLS needs a certificate: --ssl-certfile");
  context.use_certificate_chain(asio::buffer(read_file(options.ssl_certfile)), error);
  check("--ssl-certfile", options.ssl_certfile);
  const std::string& key = options.ssl_keyfile.empty() ? options.ssl_certfile : options.ssl_keyfile;
  context.use_private_key(asio::buffer(read_file(key)), asio::ssl::context::pem, error);
  check("--ssl-keyfile", key);
  if (SSL_CTX_check_private_key(context.native_handle()) != 1)
    fail("--ssl-keyfile {} is not the certificate's key", key);
  if (options.ssl_cert_reqs == 0) return context;

  if (options.ssl_ca_certs.empty()) fail("--ssl-cert-reqs needs --ssl-ca-certs");
  context.add_certificate_authority(asio::buffer(read_file(options.ssl_ca_certs)), error);
  check("--ssl-ca-certs", options.ssl_ca_certs);
  context.set_verify_mode(asio::ssl::verify_peer |
                          (options.ssl_cert_reqs == 2 ? asio::ssl::verify_fail_if_no_peer_cert : 0));
  // OpenSSL fails a resumed handshake with a checked client unless its sessions have a name.
  const std::array<unsigned char, 5> name = {'q', 'u', 'i', 'r', 'e'};
  SSL_CTX_set_session_id_context(context.native_handle(), name.data(), name.size());
  return context;
}

// A thread and the connections that it serves.
class Loop {
 public:
  Loop() {
    asio::co_spawn(executor(), watch(), rethrow);
    thread_ = std::jthread([this] { context_.run(); });
  }
  // Waits for the connections to end.
  ~Loop() { stop(); }
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  Executor executor() { return context_.get_executor(); }

  void adopt(std::shared_ptr<Connection> connection) {
    asio::post(context_, [this, connection = std::move(connection)] {
      connections_.push_back(connection);
      connection->start();
    });
  }

  void stop() {
    asio::post(context_, [this] { stopped_at_ = stopped_at_.value_or(Clock::now()); });
  }

 private:
  Task<> watch() {
    Timer timer(executor());
    while (!stopped_at_ || !connections_.empty()) {
      ErrorCode ignored;
      timer.expires_after(kTick);
      co_await timer.async_wait(into(ignored));
      sweep(Clock::now());
    }
  }

  void sweep(Clock::time_point now) {
    std::erase_if(connections_, [](const std::weak_ptr<Connection>& weak) { return weak.expired(); });
    for (const std::weak_ptr<Connection>& weak : connections_) {
      const std::shared_ptr<Connection> connection = weak.lock();
      connection->tick(now);
      if (stopped_at_) connection->stop();
      if (stopped_at_ && now > *stopped_at_ + kLastWordsTime) connection->close();
    }
  }

  asio::io_context context_{1};
  std::vector<std::weak_ptr<Connection>> connections_;
  std::optional<Clock::time_point> stopped_at_;
  std::jthread thread_;
};

// Accepts connections, hands them to the loops in turn, and decides when to stop.
class Supervisor {
 public:
  Supervisor(Site& site, Listener& listener)
      : site_(site),
        acceptor_(context_.get_executor(), asio::generic::stream_protocol(listener.family(), 0), listener.release()),
        loops_(std::clamp(std::thread::hardware_concurrency() / 4, 1U, 4U)) {
    if (!is_ignored(SIGHUP)) signals_.add(SIGHUP);
    catch_signal();
    asio::co_spawn(context_.get_executor(), accept(), rethrow);
    asio::co_spawn(context_.get_executor(), watch(), rethrow);
  }

  void run() {
    context_.run();
    for (Loop& loop : loops_) loop.stop();
    if (!site_.router.draining() || site_.router.engine_failure()) return;
    exit_by(std::max(Clock::now(), signalled_at_ + from_seconds(ServerOptions().shutdown_timeout)) + kExitTime);
  }

 private:
  void catch_signal() {
    signals_.async_wait([this](const ErrorCode& error, int number) {
      if (error || is_over_) return;
      if (!site_.router.draining()) {
        const double seconds = site_.options.shutdown_timeout;
        site_.router.start_draining();
        signalled_at_ = Clock::now();
        stop_at_ = signalled_at_ + from_seconds(seconds);
        log_info("shutting down; {} open requests have {} s to finish, unless Ctrl-C or SIGTERM comes again",
                 site_.open_requests.load(), seconds);
      } else if (number != SIGHUP) {  // A terminal that closes may send that twice, and systemd sends it after SIGTERM.
        stop_at_ = Clock::now();
      }
      catch_signal();
    });
  }

  Task<> accept() {
    Timer pause(context_.get_executor());
    for (size_t turn = 0; acceptor_.is_open(); ++turn) {
      Loop& loop = loops_[turn % loops_.size()];
      Socket socket(loop.executor());
      ErrorCode error;
      co_await acceptor_.async_accept(socket, into(error));
      if (!error) {
        // Tokens go out one by one. A Unix socket has no such option, and needs none.
        const int on = 1;
        setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        loop.adopt(std::make_shared<Connection>(site_, std::move(socket)));
      } else if (acceptor_.is_open()) {
        log_warning("cannot accept a connection: {}", error.message());
        pause.expires_after(kTick);
        co_await pause.async_wait(into(error));
      }
    }
  }

  Task<> watch() {
    Router& router = site_.router;
    Timer timer(context_.get_executor());
    Clock::time_point next_statistics = Clock::now() + kStatisticsInterval;
    ErrorCode ignored;
    while (!router.engine_failure() && !(router.draining() && (site_.open_requests == 0 || Clock::now() > stop_at_))) {
      timer.expires_after(kTick);
      co_await timer.async_wait(into(ignored));
      if (Clock::now() < next_statistics || !site_.options.log_stats) continue;
      next_statistics = Clock::now() + kStatisticsInterval;
      router.log_statistics();
    }
    acceptor_.close(ignored);
    signals_.cancel(ignored);
    is_over_ = true;
  }

  Site& site_;
  asio::io_context context_{1};
  asio::basic_socket_acceptor<asio::generic::stream_protocol, Executor> acceptor_;
  asio::signal_set signals_{context_, SIGTERM, SIGINT};
  Clock::time_point signalled_at_;
  Clock::time_point stop_at_;
  bool is_over_ = false;
  std::deque<Loop> loops_;
};

}  // namespace

struct HttpServer::State {
  explicit State(ServerOptions settings) : options(std::move(settings)), listener(options) {
    options.port = listener.port();
    options.is_keyless_loopback = listener.is_loopback() && options.api_keys.empty();
  }

  ServerOptions options;
  std::optional<TraceSettings> traces = read_trace_settings(options.otlp_traces_endpoint);
  Listener listener;
  std::optional<asio::ssl::context> tls;
};

HttpServer::HttpServer(ServerOptions options) : state_(std::make_unique<State>(std::move(options))) {
  const ServerOptions& settings = state_->options;
  if (!settings.ssl_certfile.empty() || !settings.ssl_keyfile.empty() || settings.ssl_cert_reqs != 0) {
    state_->tls = make_tls_context(settings);
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return (state_->tls ? "https://" : "http://") + state_->listener.authority(); }

bool HttpServer::is_loopback() const { return state_->listener.is_loopback(); }

void HttpServer::run(ModelRegistry& models, const std::function<void()>& ready) {
  Router router(models, state_->options, state_->traces);
  // Each has a stack and, while it works, a request that is not yet counted.
  constexpr size_t kBytesPerWorker = size_t{4} << 20;
  Workers workers(std::clamp<size_t>(router.memory().limit() / kBytesPerWorker, 32, 1024));
  Site site{state_->options, router, state_->tls ? &*state_->tls : nullptr, workers, connection_limit()};
  Supervisor supervisor(site, state_->listener);
  ready();
  supervisor.run();
  if (const std::optional<Error> failure = router.engine_failure()) throw Error(*failure);
}

}  // namespace quire::server
