#pragma once

#include <string>
#include <vector>

#include "api/reply/reply.h"

namespace quire::api {

// "2026-01-31T12:00:00Z"
std::string ollama_time(int64_t seconds_since_1970);

// The reply of /api/chat or /api/generate: one object, or a line for each piece of a stream.
class OllamaWriter final : public ReplyWriter {
 public:
  static constexpr Protocol kProtocol = Protocol::ollama;

  OllamaWriter(const Generation& generation, bool is_chat) : ReplyWriter(generation, ""), is_chat_(is_chat) {}

  void write_whole(const std::vector<Delta>& choices, std::string& out) override;
  void stream_delta(const Delta& delta, std::string& out) override;
  void stream_failure(const Failure& failure, std::string& out) override;

 private:
  void gather_calls(const Delta& delta);
  void write(const Delta& delta, std::string& out) const;
  void write_calls(JsonWriter& json) const;
  void write_ending(JsonWriter& json, const Ending& ending) const;

  const bool is_chat_;
  std::vector<Block> calls_;  // Their arguments are sent as objects, and so only once they are whole.
};

}  // namespace quire::api
