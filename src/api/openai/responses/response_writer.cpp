#include "api/openai/responses/response_writer.h"

#include <array>
#include <memory>
#include <span>
#include <utility>

#include "api/openai/token_logprobs.h"
#include "serving/requests/random_id.h"

namespace quire::api {
namespace {

std::string_view status_of(const Ending& ending) {
  return ending.reason == Ending::Reason::length ? "incomplete" : "completed";
}

// Text that is not JSON stays text.
std::string search_arguments(std::string_view text) {
  try {
    return Field::parse(text.empty() ? "{}" : text, "a search's arguments").dump();
  } catch (const Error&) {
    std::string quoted;
    JsonWriter(quoted).value(text);
    return quoted;
  }
}

}  // namespace

// What differs between the kinds of item.
struct ResponseWriter::ItemShape {
  std::string_view id_prefix;
  std::string_view type;
  std::string_view part;    // The type of its one content part; empty for a call, which has none.
  std::string_view events;  // The stem of its ".delta" and ".done" events; empty where it has none.
};

// A client may choose its request's id. Whoever knows a stored id can read what it names, so each has a random part.
ResponseWriter::ResponseWriter(const Generation& generation, ResponseSettings settings)
    : BlockWriter(generation, "resp_", settings.storage ? "_" + random_id() : ""),
      settings_(std::move(settings)),
      item_stem_(settings_.storage ? random_id() : generation.prepared().request.id) {}

void ResponseWriter::write_whole(const std::vector<Delta>& choices, std::string& out) {
  blocks_ = choices.front().blocks;
  if (generation_.prepared().request.sampling.logprobs) tokens_ = choices.front().tokens;
  out += finish(*choices.front().ending);
}

void ResponseWriter::stream_delta(const Delta& delta, std::string& out) {
  if (const std::optional<int> alternatives = generation_.prepared().request.sampling.logprobs) {
    constexpr size_t kLogprobBytes = 512;  // The last four events each repeat it, and so does the store.
    held_.grow(delta.tokens.size() * (static_cast<size_t>(*alternatives) + 1) * kLogprobBytes);
    tokens_.insert(tokens_.end(), delta.tokens.begin(), delta.tokens.end());
  }
  BlockWriter::stream_delta(delta, out);
  if (delta.ending) held_.shrink(0);  // The reply counts those events from here.
}

void ResponseWriter::stream_failure(const Failure& failure, std::string& out) {
  settings_.storage.reset();
  tokens_.clear();
  if (sequence_ == 0) open_reply(out);
  send_response("response.failed", response("failed", &failure), out);
}

void ResponseWriter::open_reply(std::string& out) {
  const std::string begun = response("in_progress");
  send_response("response.created", begun, out);
  send_response("response.in_progress", begun, out);
}

void ResponseWriter::open_block(std::string& out) {
  input_ = {};
  sent_tokens_ = blocks_.back().first_token;
  send_item("response.output_item.added", "in_progress", out);
  send_part("response.content_part.added", out);
}

void ResponseWriter::fill_block(std::string_view text, std::string& out) {
  const Block& block = blocks_.back();
  const ItemShape& shape = shape_of(block);
  const std::string added = shape.type == "custom_tool_call" ? input_.push(text) : std::string(text);
  if (shape.events.empty() || added.empty()) return;
  JsonWriter json = begin_part_event(fmt::format("{}.delta", shape.events), out);
  json.member("delta", added);
  if (block.kind == Block::Kind::content)
    write_logprobs(json, std::exchange(sent_tokens_, block.end_token), block.end_token);
  end_event(out);
}

void ResponseWriter::close_block(bool cut_off, std::string& out) {
  const Block& block = blocks_.back();
  if (const ItemShape& shape = shape_of(block); !shape.events.empty()) {
    JsonWriter json = begin_part_event(fmt::format("{}.done", shape.events), out);
    if (block.kind == Block::Kind::call) {
      write_call_text(json, block);
    } else {
      json.member("text", block.text);
    }
    if (block.kind == Block::Kind::content) write_logprobs(json, block.first_token, block.end_token);
    end_event(out);
  }
  send_part("response.content_part.done", out);
  send_item("response.output_item.done", cut_off ? "incomplete" : "completed", out);
}

void ResponseWriter::close_reply(const Ending& ending, std::string& out) {
  send_response(fmt::format("response.{}", status_of(ending)), finish(ending), out);
}

JsonWriter ResponseWriter::begin_numbered_event(std::string_view type, std::string& out) {
  return begin_event(type, out).member("sequence_number", sequence_++);
}

JsonWriter ResponseWriter::begin_part_event(std::string_view type, std::string& out) {
  JsonWriter json = begin_numbered_event(type, out);
  json.member("item_id", item_id(blocks_.size() - 1)).member("output_index", blocks_.size() - 1);
  if (blocks_.back().kind != Block::Kind::call) json.member("content_index", 0);
  return json;
}

void ResponseWriter::send_part(std::string_view type, std::string& out) {
  if (blocks_.back().kind == Block::Kind::call) return;
  JsonWriter json = begin_part_event(type, out);
  write_part(json.key("part"), blocks_.back());
  end_event(out);
}

void ResponseWriter::send_item(std::string_view type, std::string_view status, std::string& out) {
  JsonWriter json = begin_numbered_event(type, out);
  write_item(json.member("output_index", blocks_.size() - 1).key("item"), blocks_.size() - 1, status);
  end_event(out);
}

void ResponseWriter::send_response(std::string_view type, std::string_view response, std::string& out) {
  begin_numbered_event(type, out).key("response").raw(response);
  end_event(out);
}

// A model may call a function that it was not given.
ToolName ResponseWriter::tool_of(const Block& call) const {
  const auto known = settings_.tools.find(call.name);
  return known != settings_.tools.end() ? known->second : ToolName{.name = call.name};
}

const ResponseWriter::ItemShape& ResponseWriter::shape_of(const Block& block) const {
  // By Block::Kind, and for a call by ToolName::Kind.
  static constexpr std::array kShapes = {
      ItemShape{"msg", "message", "output_text", "response.output_text"},
      ItemShape{"rs", "reasoning", "reasoning_text", "response.reasoning_text"},
      ItemShape{"fc", "function_call", "", "response.function_call_arguments"},
      ItemShape{"ctc", "custom_tool_call", "", "response.custom_tool_call_input"},
      ItemShape{"tsc", "tool_search_call", "", ""},
  };
  const size_t tool = block.kind == Block::Kind::call ? static_cast<size_t>(tool_of(block).kind) : 0;
  return kShapes[static_cast<size_t>(block.kind) + tool];
}

std::string ResponseWriter::item_id(size_t index) const {
  return fmt::format("{}_{}_{}", shape_of(blocks_[index]).id_prefix, item_stem_, index);
}

std::string_view ResponseWriter::item_status(size_t index, std::string_view status) const {
  return index + 1 < blocks_.size() || status == "completed" ? "completed" : "incomplete";
}

void ResponseWriter::write_logprobs(JsonWriter& json, size_t first_token, size_t end_token) const {
  std::span<const ScoredToken> tokens = tokens_;
  if (!tokens.empty()) tokens = tokens.subspan(first_token, end_token - first_token);
  write_token_logprobs(json.key("logprobs"), tokens, *generation_.prepared().tokenizer, false);
}

void ResponseWriter::write_part(JsonWriter& json, const Block& block) const {
  json.begin_object().member("type", shape_of(block).part).member("text", block.text);
  if (block.kind == Block::Kind::content) {
    json.begin_array("annotations").end_array();
    if (generation_.prepared().request.sampling.logprobs) write_logprobs(json, block.first_token, block.end_token);
  }
  json.end_object();
}

void ResponseWriter::write_call_text(JsonWriter& json, const Block& call) const {
  const ToolName tool = tool_of(call);
  if (tool.kind == ToolName::Kind::search) {
    json.member("execution", "client").key("arguments").raw(search_arguments(call.text));
    return;
  }
  json.member("name", tool.name);
  if (!tool.group.empty()) json.member("namespace", tool.group);
  if (tool.kind == ToolName::Kind::custom) {
    json.member("input", CustomInput().push(call.text));
  } else {
    json.member("arguments", call.text);
  }
}

void ResponseWriter::write_item(JsonWriter& json, size_t index, std::string_view status) const {
  const Block& block = blocks_[index];
  json.begin_object().member("id", item_id(index)).member("type", shape_of(block).type).member("status", status);
  if (block.kind == Block::Kind::call) {
    write_call_text(json.member("call_id", block.id), block);
    json.end_object();
    return;
  }
  if (block.kind == Block::Kind::content) json.member("role", "assistant");
  if (block.kind == Block::Kind::reasoning) json.begin_array("summary").end_array();
  json.begin_array("content");
  if (!block.text.empty()) write_part(json, block);
  json.end_array().end_object();
}

void ResponseWriter::write_usage(JsonWriter& json) const {
  const Usage& usage = generation_.usage();
  json.begin_object("usage").member("input_tokens", usage.prompt_tokens);
  json.begin_object("input_tokens_details").member("cached_tokens", usage.cached_tokens);
  json.member("cache_write_tokens", 0).end_object().member("output_tokens", usage.completion_tokens);
  json.begin_object("output_tokens_details").member("reasoning_tokens", usage.reasoning_tokens).end_object();
  json.member("total_tokens", usage.prompt_tokens + usage.completion_tokens).end_object();
}

std::string ResponseWriter::response(std::string_view status, const Failure* failure) const {
  std::string text;
  JsonWriter json(text);
  write_identity(json.begin_object());
  json.member("object", "response").member("created_at", created_).member("status", status).raw(settings_.repeated);
  json.member("store", settings_.storage.has_value());
  json.key("incomplete_details").raw(status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null");
  if (failure != nullptr) {
    json.begin_object("error").member("code", "server_error").member("message", failure->message).end_object();
  } else {
    json.member("error", nullptr);
  }
  json.begin_array("output");
  for (size_t i = 0; i < blocks_.size(); ++i) write_item(json, i, item_status(i, status));
  json.end_array();
  if (status != "in_progress") write_usage(json);
  json.end_object();
  return text;
}

std::string ResponseWriter::finish(const Ending& ending) {
  const std::string_view status = status_of(ending);
  std::string body = response(status);
  if (!settings_.storage) return body;
  auto& [store, owner, inputs] = *settings_.storage;
  StoredResponse stored{.id = id_, .body = body, .items = std::move(inputs)};
  stored.inputs = stored.items.size();
  // A history has no use for logprobs, and their keys would soon pass a body's limit.
  std::vector<ScoredToken> tokens = std::exchange(tokens_, {});
  for (size_t i = 0; i < blocks_.size(); ++i) {
    StoredItem item{.id = item_id(i), .has_own_id = true};
    JsonWriter json(item.json);
    write_item(json, i, item_status(i, status));
    stored.items.push_back(std::make_shared<const StoredItem>(std::move(item)));
  }
  tokens_ = std::move(tokens);
  if (store->keep(owner, std::move(stored))) return body;
  settings_.storage.reset();
  return response(status);
}

}  // namespace quire::api
