#pragma once

#include <string>
#include <utility>
#include <vector>

#include "api/fields/tool_fields.h"
#include "serving/generation/generation_request.h"
#include "serving/input/field.h"

namespace quire::api {

// The conversation of a body in OpenAI's chat shape, with its tools and template settings. `tools` gets their kinds.
Conversation read_chat_conversation(Body& body, ToolNames* tools = nullptr);

// What every protocol may say about the template: `chat_template`, `chat_template_kwargs` and `documents`.
void read_template_fields(Body& body, Conversation& conversation);

// What every protocol may say about a conversation's reply. It makes `conversation` the request's prompt.
void set_conversation(Body& body, Conversation conversation, GenerationRequest& request);

void read_reasoning_effort(const Field& effort, Conversation& conversation);

// A string, or the texts of a list of parts. A part whose type is not among `types` is rejected.
std::vector<std::string> read_texts(const Field& content, std::initializer_list<std::string_view> types);

// A text, or the URL of a medium.
struct ContentPart {
  ContentPart(std::string text, std::string_view type = "text") : text(std::move(text)), type(type) {}
  std::string text;
  std::string_view type;  // As a chat spells it: "image_url".
};

struct ContentParts : std::vector<ContentPart> {
  using vector::vector;
  ContentParts(const std::vector<std::string>& texts) : vector(texts.begin(), texts.end()) {}
};

// Like read_texts(), where `types` may also have Responses' "input_image" and Anthropic's "image".
ContentParts read_parts(const Field& content, std::initializer_list<std::string_view> types);
ContentPart read_part(const Field& part, std::string_view type);

// Builds a conversation in OpenAI's chat shape from another protocol's items. Reasoning, text and calls that follow
// one another become one assistant's message.
class Transcript {
 public:
  Transcript();

  void add_message(std::string_view role, const ContentParts& parts);
  void add_reasoning(std::string_view text);
  // `arguments` is JSON text.
  void add_call(std::string_view id, std::string_view name, std::string_view arguments);
  void add_result(std::string_view id, const ContentParts& parts, bool is_error = false);

  // `definition` has the function's `name` and `description`.
  void add_tool(const Field& definition, const Field& parameters);

  Conversation finish();

 private:
  void end_turn();

  std::string messages_;
  std::string tools_;
  // The assistant's message that is being gathered.
  bool in_turn_ = false;
  std::string reasoning_;
  ContentParts parts_;
  std::string calls_;
};

}  // namespace quire::api
