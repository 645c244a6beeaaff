#include "api/fields/conversation_fields.h"

#include "api/reply/failure.h"
#include "serving/input/json_writer.h"

namespace quire::api {
namespace {

// Several texts stay parts, so that the template joins them as it would for a chat request.
void write_content(JsonWriter& json, const ContentParts& parts) {
  if (parts.empty() || (parts.size() == 1 && parts.front().type == "text")) {
    json.member("content", parts.empty() ? "" : parts.front().text);
    return;
  }
  json.begin_array("content");
  for (const auto& [text, type] : parts) {
    json.begin_object().member("type", type).member(type, text).end_object();
  }
  json.end_array();
}

}  // namespace

Conversation read_chat_conversation(Body& body, ToolNames* tools) {
  body.refuse("functions", "use `tools`");
  body.refuse("function_call", "use `tool_choice`");
  for (const char* field : {"system", "instructions"}) body.refuse(field, "send a message whose role is \"system\"");
  Conversation conversation{.messages = body.take("messages").required(), .tools = body.take("tools")};
  if (conversation.messages.items().empty()) reject("messages", "must not be empty");
  ToolNames names = read_chat_tools(conversation);
  read_template_fields(body, conversation);
  read_tool_choice(body.take("tool_choice"), names, conversation);
  if (tools != nullptr) *tools = std::move(names);
  conversation.parallel_tool_calls = body.take("parallel_tool_calls").flag(true);
  read_reasoning_effort(body.take("reasoning_effort"), conversation);

  conversation.continue_final_message = body.take("continue_final_message").flag();
  conversation.add_generation_prompt = body.take("add_generation_prompt").flag(!conversation.continue_final_message);
  if (conversation.continue_final_message && conversation.add_generation_prompt) {
    reject("continue_final_message", "and `add_generation_prompt` cannot both be true");
  }
  return conversation;
}

void read_template_fields(Body& body, Conversation& conversation) {
  conversation.chat_template = body.take("chat_template").text();
  conversation.template_kwargs = body.take("chat_template_kwargs").object();
  conversation.processor_kwargs = body.take("mm_processor_kwargs").object();
  conversation.documents = body.take("documents");
  conversation.documents.items();
}

void set_conversation(Body& body, Conversation conversation, GenerationRequest& request) {
  request.add_special_tokens = body.take("add_special_tokens").flag();
  request.include_reasoning = body.take("include_reasoning").flag(true);
  if (const std::optional<int> budget = body.take("thinking_token_budget").integer(-1); budget >= 0) {
    request.thinking_token_budget = budget;
  }
  request.prompt_field = "messages";
  request.prompts.emplace_back(std::move(conversation));
}

void read_reasoning_effort(const Field& effort, Conversation& conversation) {
  conversation.reasoning_effort = effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  if (effort) conversation.thinking = conversation.reasoning_effort != "none";
}

std::vector<std::string> read_texts(const Field& content, std::initializer_list<std::string_view> types) {
  std::vector<std::string> texts;
  for (ContentPart& part : read_parts(content, types)) texts.push_back(std::move(part.text));
  return texts;
}

ContentParts read_parts(const Field& content, std::initializer_list<std::string_view> types) {
  if (content.is_text()) return {content.text()};
  ContentParts parts;
  for (const Field& part : content.items()) parts.push_back(read_part(part, part["type"].required().one_of(types)));
  return parts;
}

ContentPart read_part(const Field& part, std::string_view type) {
  if (type == "input_image") {
    if (part["file_id"]) reject(part["file_id"].path(), "is not supported: files are not stored, so send `image_url`");
    const Field url = part["image_url"].required();
    return {(url.is_object() ? url["url"].required() : url).text(), "image_url"};
  }
  if (type != "image") return part[type == "refusal" ? "refusal" : "text"].required().text();
  const Field source = part["source"].required();
  if (source["type"].required().one_of({"base64", "url"}) == "url")
    return {source["url"].required().text(), "image_url"};
  return {"data:;base64," + source["data"].required().text(), "image_url"};
}

Transcript::Transcript() : messages_("["), tools_("[") {}

void Transcript::add_message(std::string_view role, const ContentParts& parts) {
  if (role == "assistant") {
    in_turn_ = true;
    parts_.insert(parts_.end(), parts.begin(), parts.end());
    return;
  }
  end_turn();
  JsonWriter json(messages_);
  write_content(json.begin_object().member("role", role), parts);
  json.end_object();
}

void Transcript::add_reasoning(std::string_view text) {
  if (!parts_.empty() || !calls_.empty()) end_turn();
  in_turn_ = true;
  reasoning_ += text;
}

void Transcript::add_call(std::string_view id, std::string_view name, std::string_view arguments) {
  in_turn_ = true;
  JsonWriter json(calls_);
  json.begin_object().member("id", id).member("type", "function");
  json.begin_object("function").member("name", name).member("arguments", arguments).end_object().end_object();
}

void Transcript::add_result(std::string_view id, const ContentParts& parts, bool is_error) {
  end_turn();
  JsonWriter json(messages_);
  write_content(json.begin_object().member("role", "tool").member("tool_call_id", id), parts);
  if (is_error) json.member("is_error", true);
  json.end_object();
}

void Transcript::add_tool(const Field& definition, const Field& parameters) {
  JsonWriter json(tools_);
  write_function(json, definition["name"].required().text(), definition, parameters);
}

void Transcript::end_turn() {
  if (!std::exchange(in_turn_, false)) return;
  JsonWriter json(messages_);
  json.begin_object().member("role", "assistant");
  if (!parts_.empty() || calls_.empty()) write_content(json, parts_);
  if (!reasoning_.empty()) json.member("reasoning", reasoning_);
  if (!calls_.empty()) json.begin_array("tool_calls").raw(calls_).end_array();
  json.end_object();
  reasoning_.clear();
  parts_.clear();
  calls_.clear();
}

Conversation Transcript::finish() {
  end_turn();
  return {.messages = Field::parse(messages_ + "]", "the conversation", "messages"),
          .tools = Field::parse(tools_ + "]", "the list of tools", "tools")};
}

}  // namespace quire::api
