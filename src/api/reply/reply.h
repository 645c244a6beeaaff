#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/reply/failure.h"
#include "serving/generation/generation.h"
#include "serving/input/json_writer.h"

namespace quire::api {

// Writes one generation's deltas in a protocol: whole, or as a stream.
class ReplyWriter {
 public:
  // `id_prefix` is such as "chatcmpl-".
  ReplyWriter(const Generation& generation, std::string_view id_prefix, std::string_view id_suffix = {});
  virtual ~ReplyWriter() = default;

  // `choices` are in order, each complete.
  virtual void write_whole(const std::vector<Delta>& choices, std::string& out) = 0;

  // The size of a choice that has no tokens, which is large where it repeats the request.
  virtual size_t blank_choice_bytes(int /*choice*/) { return 0; }

  virtual void stream_delta(const Delta& delta, std::string& out) = 0;
  virtual void stream_end(std::string& /*out*/) {}
  virtual void stream_failure(const Failure& failure, std::string& out) = 0;

 protected:
  // The id, the model, and what a replay needs: the fingerprint and the seed.
  void write_identity(JsonWriter& json) const;

  const Generation& generation_;
  const std::string id_;
  const int64_t created_;
};

// Makes a reply's body as the engine's results come. Destroying it cancels what is unfinished.
class Producer {
 public:
  virtual ~Producer() = default;

  // Appends what is ready, and says whether that was the end.
  virtual bool advance(std::string& body) = 0;
  virtual void stream_failure(const Failure& /*failure*/, std::string& /*body*/) {}
  // Whether advancing or destroying it now may take long.
  virtual bool is_slow() const { return true; }

  // For its results and its body. The reply keeps the body's part until it is destroyed.
  MemoryLease held;
};

// The answer to one call: a body that is ready, or one that is still being made.
class Reply {
 public:
  explicit Reply(std::string body, int status = 200) : status_(status), body_(std::move(body)) {}
  Reply(const Failure& failure, Protocol protocol) : Reply(error_body(failure, protocol), failure.status) {
    reason_ = failure.for_log();
  }
  // Starts the generation, or fails where there is no room for it or its reply.
  Reply(std::unique_ptr<Generation> generation, std::unique_ptr<ReplyWriter> writer, Protocol protocol);
  explicit Reply(std::unique_ptr<Producer> producer, bool streamed = false, Protocol protocol = Protocol::openai)
      : protocol_(protocol), streamed_(streamed), producer_(std::move(producer)) {}

  // Appends what is ready, and says whether that was the end. A reply that is not streamed comes all at once.
  bool poll(std::string& out);
  // Cancels what is unfinished, and makes `failure` the end of the reply.
  void abort(const Failure& failure);

  // Until the end of a reply that is not streamed, this may change.
  int status() const { return status_; }
  // Why the status is an error, with none of the request's text.
  const std::string& reason() const { return reason_; }
  bool streamed() const { return streamed_; }
  // Ollama's stream is lines of JSON, and the others' are server-sent events.
  std::string_view stream_type() const {
    return protocol_ == Protocol::ollama ? "application/x-ndjson" : "text/event-stream; charset=utf-8";
  }
  // What may stand between two pieces of the stream, and means nothing.
  std::string_view filler() const { return protocol_ == Protocol::ollama ? " " : ": keep-alive\n\n"; }
  // Whether the next poll or abort may have very much to do, and so should not hold up other replies.
  bool slow_to_poll() const { return producer_ && producer_->is_slow(); }
  // Counts a body that was ready from the start or, until the body is ready, `kept_bytes` of the request. Fails where
  // there is no room.
  void count_in(RequestMemory& memory, size_t kept_bytes);

  std::string_view content_type = "application/json";  // Of a body that is neither streamed nor an error.
  std::string request_id;
  std::vector<std::string> ignored_fields;

 private:
  int status_ = 200;
  std::string reason_;
  Protocol protocol_ = Protocol::openai;
  bool streamed_ = false;
  MemoryLease held_;
  std::string body_;
  std::unique_ptr<Producer> producer_;  // Null once the body is complete.
};

// Seconds since 1970.
int64_t unix_time();

}  // namespace quire::api
