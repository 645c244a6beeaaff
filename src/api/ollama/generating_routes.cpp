// Ollama's /api/chat and /api/generate.

#include <algorithm>
#include <list>

#include "api/fields/conversation_fields.h"
#include "api/fields/sampling_fields.h"
#include "api/handlers.h"
#include "api/ollama/ollama_writer.h"
#include "api/openai/fill_in_the_middle.h"
#include "checkpoint/system.h"

namespace quire::api {
namespace {

// The sampling settings have llama-server's names, inside `options`.
GenerationRequest read_settings(const ServedModel& model, Body& body) {
  const Field given = body.take("options").object();
  Body options(given ? given : Field::parse("{}", {}));
  GenerationRequest request = read_common_fields(model, options);
  if (const std::optional<int> most = options.take("num_predict").integer(-2); most > 0) {
    request.max_tokens = most;
    request.fit_max_tokens = true;
  }
  for (const std::string& name : options.ignored()) body.ignore("options." + name);

  request.stream = body.take("stream").flag(true);
  const int alternatives = body.take("top_logprobs").integer(0, model.options().max_logprobs).value_or(0);
  if (body.take("logprobs").flag()) request.sampling.logprobs = alternatives;
  read_json_format(body.take("format"), request);
  return request;
}

ContentParts read_content(const Field& text, const Field& images) {
  ContentParts parts;
  for (const Field& image : images.items()) {
    parts.emplace_back("data:;base64," + image.required().text(), "image_url");
  }
  if (text.is_set() || parts.empty()) parts.emplace_back(text.text());
  return parts;
}

// Most clients send no ids, so a result answers the first open call to its tool.
class CallIds {
 public:
  std::string open(const Field& call) {
    const std::string id = call["id"].is_set() ? call["id"].text() : made_up();
    return open_.emplace_back(call["function"]["name"].text(), id).second;
  }

  std::string close(const Field& result) {
    const std::string id = result["tool_call_id"].text();
    const std::string tool = result["tool_name"].text();
    const auto call = std::ranges::find_if(
        open_, [&](const auto& any) { return id.empty() ? tool.empty() || any.first == tool : any.second == id; });
    if (call == open_.end()) return id.empty() ? made_up() : id;
    std::string found = std::move(call->second);
    open_.erase(call);
    return found;
  }

  void start_turn() { open_.clear(); }

 private:
  std::string made_up() { return fmt::format("call{:05}", count_++); }

  std::list<std::pair<std::string, std::string>> open_;  // Each one's tool and id.
  int count_ = 0;
};

Conversation read_messages(const Field& messages) {
  Transcript transcript;
  CallIds ids;
  for (const Field& message : messages.items()) {
    const std::string role = lower_case(message["role"].required().text(kMaxPhraseBytes));
    const ContentParts parts = read_content(message["content"], message["images"]);
    if (role == "tool") {
      transcript.add_result(ids.close(message), parts);
      continue;
    }
    if (message["thinking"].is_set() && role == "assistant") transcript.add_reasoning(message["thinking"].text());
    transcript.add_message(role, parts);
    if (message["tool_calls"].is_set()) ids.start_turn();
    for (const Field& call : message["tool_calls"].items()) {
      const Field function = call["function"].required();
      const Field arguments = function["arguments"].object();
      transcript.add_call(ids.open(call), function["name"].required().text(), arguments ? arguments.dump() : "{}");
    }
  }
  return transcript.finish();
}

void converse(Body& body, Conversation conversation, GenerationRequest& request) {
  if (const Field think = body.take("think"); think.is_text()) {
    read_reasoning_effort(think, conversation);
  } else if (think) {
    conversation.thinking = think.flag();
  }
  set_conversation(body, std::move(conversation), request);
}

// A request with nothing to answer asks only that the model be loaded, which it now is.
Reply say_loaded(const ServedModel& model, Body& body, bool is_chat) {
  if (const Field time = body.take("keep_alive");
      time && (!time.is_set() || time.dump() == R"("0s")" || time.dump() == R"("0")")) {
    reject("keep_alive", "is 0, but a request cannot unload a model; see the server's --sleep-idle-seconds");
  }
  std::string out;
  JsonWriter json(out);
  json.begin_object().member("model", model.name()).member("created_at", ollama_time(unix_time()));
  json.key(is_chat ? "message" : "response").raw(is_chat ? R"({"role":"assistant","content":""})" : R"("")");
  json.member("done", true).member("done_reason", "load").end_object();
  return Reply(std::move(out));
}

}  // namespace

Reply chat_for_ollama(ServedModel& model, Body& body, const Call& call) {
  const Field messages = body.take("messages");
  if (messages.items().empty()) return say_loaded(model, body, true);
  GenerationRequest request = read_settings(model, body);
  Conversation conversation = read_messages(messages);
  conversation.tools = body.take("tools");
  for (const auto& [name, tool] : read_chat_tools(conversation)) {
    if (tool.kind != ToolName::Kind::function) reject("tools", "may hold only functions");
  }
  // Ollama goes on from a last message of the assistant's.
  const Field last = messages.items().back();
  conversation.continue_final_message = lower_case(last["role"].text()) == "assistant" && !last["tool_calls"].is_set();
  conversation.add_generation_prompt = !conversation.continue_final_message;
  converse(body, std::move(conversation), request);
  return generate<OllamaWriter>(model, std::move(request), call, true);
}

Reply generate_for_ollama(ServedModel& model, Body& body, const Call& call) {
  body.refuse("context", "send the earlier turns to /api/chat, where the prefix cache makes them cheap");
  body.refuse("template", "Go templates are not read; send the whole prompt with `raw`");
  const Field prompt = body.take("prompt");
  const Field images = body.take("images");
  const std::string suffix = body.take("suffix").text();
  if (prompt.text().empty() && suffix.empty() && !images.is_set()) return say_loaded(model, body, false);

  GenerationRequest request = read_settings(model, body);
  if (body.take("raw").flag() || !suffix.empty() || model.text().chat_format("prompt").chat_template.empty()) {
    for (const char* field : {"system", "images"}) body.refuse(field, "this prompt goes through no chat template");
    request.prompts = {prompt.text()};
    request.add_special_tokens = true;
    if (!suffix.empty()) fill_in_the_middle(model, suffix, request);
  } else {
    Transcript transcript;
    if (const Field system = body.take("system"); system.is_set()) transcript.add_message("system", {system.text()});
    transcript.add_message("user", read_content(prompt, images));
    converse(body, transcript.finish(), request);
    request.prompt_field = "prompt";
  }
  return generate<OllamaWriter>(model, std::move(request), call, false);
}

}  // namespace quire::api
