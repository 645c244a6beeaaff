#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/fields/tool_fields.h"
#include "api/reply/block_writer.h"
#include "api/reply/custom_input.h"
#include "serving/requests/response_store.h"

namespace quire::api {

struct ResponseSettings {
  // What a response is stored with.
  struct Storage {
    ResponseStore* store;
    std::string owner;
    StoredItems inputs;
  };

  std::string repeated;  // The members with which it repeats its request.
  ToolNames tools;
  std::optional<Storage> storage;
};

class ResponseWriter : public BlockWriter {
 public:
  static constexpr Protocol kProtocol = Protocol::openai;

  ResponseWriter(const Generation& generation, ResponseSettings settings);

  void write_whole(const std::vector<Delta>& choices, std::string& out) override;
  void stream_delta(const Delta& delta, std::string& out) override;
  void stream_failure(const Failure& failure, std::string& out) override;

 private:
  struct ItemShape;

  void open_reply(std::string& out) override;
  void open_block(std::string& out) override;
  void fill_block(std::string_view text, std::string& out) override;
  void close_block(bool cut_off, std::string& out) override;
  void close_reply(const Ending& ending, std::string& out) override;

  JsonWriter begin_numbered_event(std::string_view type, std::string& out);
  JsonWriter begin_part_event(std::string_view type, std::string& out);
  void send_part(std::string_view type, std::string& out);
  void send_item(std::string_view type, std::string_view status, std::string& out);
  void send_response(std::string_view type, std::string_view response, std::string& out);

  ToolName tool_of(const Block& call) const;
  const ItemShape& shape_of(const Block& block) const;
  std::string item_id(size_t index) const;
  std::string_view item_status(size_t index, std::string_view status) const;
  void write_logprobs(JsonWriter& json, size_t first_token, size_t end_token) const;
  void write_part(JsonWriter& json, const Block& block) const;
  void write_call_text(JsonWriter& json, const Block& call) const;
  void write_item(JsonWriter& json, size_t index, std::string_view status) const;
  void write_usage(JsonWriter& json) const;
  std::string response(std::string_view status, const Failure* failure = nullptr) const;
  // The finished response, which it stores before the client can hear of it.
  std::string finish(const Ending& ending);

  ResponseSettings settings_;
  const std::string item_stem_;
  std::vector<ScoredToken> tokens_;         // Only where logprobs were asked for.
  MemoryLease held_{generation_.memory()};  // For those of a stream.
  int sequence_ = 0;
  // Of the block that is being streamed.
  CustomInput input_;
  size_t sent_tokens_ = 0;
};

}  // namespace quire::api
