#include "engine/cache/events/event_publisher.h"

#include <sys/eventfd.h>

#include <charconv>
#include <chrono>
#include <deque>
#include <mutex>
#include <thread>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "engine/cache/events/zmq_socket.h"

namespace quire {
namespace {

constexpr const char* kDefaultEndpoint = "tcp://127.0.0.1:5557";

std::string_view spec_kind_of(const std::optional<Retention>& retention) {
  if (!retention) return "mamba";
  if (retention->keeps_all()) return "full_attention";
  return retention->window > 0 ? "sliding_window" : "chunked_local_attention";
}

// What besides its tokens went into each page's hash.
Json extra_keys_of(const CacheEvent& event) {
  Json all = Json::array();
  auto medium = event.media.begin();
  for (size_t page = 0; page < event.hashes.size(); ++page) {
    Json& keys = all.emplace_back();
    if (!event.adapter.empty()) keys.push_back(event.adapter);
    for (; medium != event.media.end() && medium->page == page; ++medium) {
      keys.push_back(Json::array({medium->digest, medium->offset}));
    }
    if (page == 0 && !event.salt.empty()) keys.push_back(event.salt);
  }
  return all;
}

// vLLM calls the device "GPU" whatever it is.
Json json_of(const CacheEvent& event) {
  Json json;
  const bool is_stored = event.kind == CacheEvent::Kind::stored;
  const bool is_cleared = event.kind == CacheEvent::Kind::all_cleared;
  json["type"] = is_cleared ? "AllBlocksCleared" : is_stored ? "BlockStored" : "BlockRemoved";
  if (is_cleared) return json;
  json["block_hashes"] = event.hashes;
  json["medium"] = event.medium == CacheEvent::Medium::device ? "GPU" : "CPU";
  json["group_idx"] = event.group;
  if (!is_stored) return json;
  json["parent_block_hash"] = event.parent ? Json(*event.parent) : Json();
  json["token_ids"] = event.tokens;
  json["block_size"] = event.page_tokens;
  json["lora_id"] = nullptr;
  json["lora_name"] = event.adapter.empty() ? Json() : Json(event.adapter);
  if (!event.tokens.empty()) json["extra_keys"] = extra_keys_of(event);
  json["kv_cache_spec_kind"] = spec_kind_of(event.retention);
  if (event.retention && event.retention->window > 0) json["kv_cache_spec_sliding_window"] = event.retention->window;
  return json;
}

std::string big_endian(uint64_t number) {
  std::string bytes;
  for (int shift = 56; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string endpoint_for_rank(const std::string& endpoint, int rank) {
  if (rank == 0) return endpoint;
  if (!endpoint.starts_with("tcp://")) return fmt::format("{}_dp{}", endpoint, rank);
  const size_t digits = endpoint.rfind(':') + 1;
  uint16_t port = 0;
  std::from_chars(endpoint.data() + digits, endpoint.data() + endpoint.size(), port);
  return port == 0 ? endpoint : fmt::format("{}{}", endpoint.substr(0, digits), port + rank);
}

// vLLM's rule.
bool is_to_bind(const std::string& endpoint) {
  return endpoint.find('*') != std::string::npos || endpoint.find("::") != std::string::npos ||
         !endpoint.starts_with("tcp://");
}

class ZmqPublisher final : public EventPublisher {
 public:
  ZmqPublisher(const CacheEventOptions& options, int rank)
      : options_(options), rank_(rank), socket_(ZmqSocket::Kind::publisher, options.hwm) {
    const std::string endpoint =
        endpoint_for_rank(options.endpoint.empty() ? kDefaultEndpoint : options.endpoint, rank);
    if (options.endpoint.empty() || is_to_bind(endpoint)) {
      log_info("cache events: publishing at {}", socket_.bind(endpoint));
    } else {
      socket_.connect(endpoint);
      log_info("cache events: publishing to {}", endpoint);
    }
    if (!options.replay_endpoint.empty()) {
      // ZeroMQ frees a queue by halves, so one of twice the size always takes a whole replay.
      replay_.emplace(ZmqSocket::Kind::router, 2 * (std::min(options.buffer_steps, INT32_MAX / 4) + 1));
      log_info("cache events: replaying at {}", replay_->bind(endpoint_for_rank(options.replay_endpoint, rank)));
    }
    if (!bell_) fail(ErrorKind::exhausted, "cannot open an eventfd");
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  // A dropped batch keeps its number, so that subscribers see the gap.
  bool publish(std::vector<CacheEvent> events) override {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    const std::scoped_lock lock(mutex_);
    const uint64_t number = next_number_++;
    if (options_.max_queue_size > 0 && std::ssize(queue_) >= options_.max_queue_size) return false;
    queue_.push_back({number, now.count(), std::move(events)});
    eventfd_write(bell_.get(), 1);
    return true;
  }

 private:
  struct Batch {
    uint64_t number = 0;
    double time = 0;
    std::vector<CacheEvent> events;
  };
  struct Message {
    std::string number;
    std::string payload;
  };

  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { eventfd_write(bell_.get(), 1); });
    for (bool is_last = false; !is_last;) {
      (replay_ ? *replay_ : socket_).await(bell_.get());
      eventfd_t rings = 0;
      eventfd_read(bell_.get(), &rings);
      is_last = stop.stop_requested();
      std::unique_lock lock(mutex_);
      const std::vector<Batch> batches = std::exchange(queue_, {});
      lock.unlock();
      for (const Batch& batch : batches) send(batch);
      if (replay_) answer(replay_->receive());
    }
  }

  void send(const Batch& batch) {
    Json events = Json::array();
    for (const CacheEvent& event : batch.events) events.push_back(json_of(event));
    Message& message = sent_.emplace_back();
    message.number = big_endian(batch.number);
    Json::to_msgpack(Json::array({batch.time, std::move(events), rank_}), message.payload);
    socket_.send({options_.topic, message.number, message.payload});
    if (std::ssize(sent_) > (replay_ ? options_.buffer_steps : 0)) sent_.pop_front();
  }

  // A request is the peer, an empty frame and the first number wanted. Big-endian numbers compare as strings do.
  void answer(const std::vector<std::string>& request) {
    if (request.size() != 3 || request[2].size() != sizeof(uint64_t)) return;
    for (const Message& message : sent_) {
      if (message.number >= request[2])
        replay_->send({request[0], "", options_.topic, message.number, message.payload});
    }
    replay_->send({request[0], "", "", big_endian(UINT64_MAX), ""});
  }

  const CacheEventOptions options_;
  const int rank_;
  ZmqSocket socket_;
  std::optional<ZmqSocket> replay_;
  std::deque<Message> sent_;

  Descriptor bell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  std::vector<Batch> queue_;
  uint64_t next_number_ = 0;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<EventPublisher> open_publisher(const CacheEventOptions& options, int rank) {
  try {
    return std::make_unique<ZmqPublisher>(options, rank);
  } catch (const Error& error) {
    fail(error.kind(), "--kv-events-config: {}", error.what());
  }
}

}  // namespace quire
