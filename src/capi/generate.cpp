// Generating and chatting through structs, as calls to the offline route.

#include <cmath>
#include <ranges>

#include "base/json.h"
#include "capi/boundary.h"
#include "capi/call_queue.h"
#include "capi/offline_route.h"

using namespace quire;
using namespace quire::capi;

namespace {

// A reply or a piece of one, which owns what its view points to.
class Completion {
 public:
  void add(const Json& reply) {
    seed_ = reply.at("seed");
    if (reply.contains("prompt_token_ids")) reply["prompt_token_ids"].get_to(prompt_tokens_);
    if (reply.contains("prompt_logprobs")) add_scores(reply["prompt_logprobs"], prompt_logprobs_ = {0});
    const Json& output = reply.at("outputs").at(0);
    text_ += output.at("text").get_ref<const std::string&>();
    reasoning_ += output.at("reasoning").get_ref<const std::string&>();
    for (const Json& call : output.at("tool_calls")) add_call(call);
    for (const Json& token : output.at("token_ids")) tokens_.push_back(token);
    if (output.contains("logprobs")) add_scores(output["logprobs"], logprobs_);
    finish_reason_ = output.value("finish_reason", "");
  }

  quire_completion view() const {
    return {.size = sizeof(quire_completion),
            .text = text_.c_str(),
            .text_length = text_.size(),
            .reasoning = reasoning_.c_str(),
            .reasoning_length = reasoning_.size(),
            .tokens = tokens_.data(),
            .logprobs = logprobs_.empty() ? nullptr : logprobs_.data(),
            .token_count = tokens_.size(),
            .prompt_tokens = prompt_tokens_.data(),
            .prompt_logprobs = prompt_logprobs_.empty() ? nullptr : prompt_logprobs_.data(),
            .prompt_token_count = prompt_tokens_.size(),
            .finish_reason = finish_reason_.empty() ? nullptr : finish_reason_.c_str(),
            .seed = seed_};
  }

  quire_completion* whole() const {
    using C = quire_completion;
    Json list = Json::array();
    for (const auto& [id, name, arguments] : calls_) {
      list.push_back({{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
    }
    const std::string calls = list.dump();
    C result = view();
    if (!calls_.empty()) result.tool_calls = calls.c_str();
    return hand_over(result, Part{&C::text, text_.size()}, Part{&C::reasoning, reasoning_.size()},
                     Part{&C::tool_calls, calls.size()}, Part{&C::tokens, tokens_.size()},
                     Part{&C::logprobs, logprobs_.size()}, Part{&C::prompt_tokens, prompt_tokens_.size()},
                     Part{&C::prompt_logprobs, prompt_logprobs_.size()},
                     Part{&C::finish_reason, finish_reason_.size()});
  }

 private:
  struct ToolCall {
    std::string id;
    std::string name;
    std::string arguments;
  };

  static void add_scores(const Json& positions, std::vector<float>& logprobs) {
    for (const Json& entries : positions) logprobs.push_back(entries.at(0).at(1));
  }

  void add_call(const Json& part) {
    const size_t index = part.at("index");
    if (index >= calls_.size()) calls_.resize(index + 1);
    ToolCall& call = calls_[index];
    if (part.at("id").is_string()) part["id"].get_to(call.id);
    if (part.at("name").is_string()) part["name"].get_to(call.name);
    call.arguments += part.at("arguments").get_ref<const std::string&>();
  }

  std::string text_;
  std::string reasoning_;
  std::vector<ToolCall> calls_;
  std::vector<int32_t> tokens_;
  std::vector<float> logprobs_;
  std::vector<int32_t> prompt_tokens_;
  std::vector<float> prompt_logprobs_;
  std::string finish_reason_;
  int64_t seed_ = 0;
};

Json fields_of(const quire_params& params) {
  Json body = {{"top_k", params.top_k}, {"stop", texts_of(params.stop, params.stop_count, "params.stop")}};
  const auto set_number = [&](const char* name, float number) {
    if (!std::isfinite(number)) fail("`params.{}` is {}", name, number);
    body[name] = number;
  };
  set_number("temperature", params.temperature);
  set_number("top_p", params.top_p);
  set_number("min_p", params.min_p);
  set_number("repetition_penalty", params.repetition_penalty);
  set_number("frequency_penalty", params.frequency_penalty);
  set_number("presence_penalty", params.presence_penalty);
  if (params.seed != -1) body["seed"] = params.seed;
  if (params.max_tokens != -1) body["max_tokens"] = params.max_tokens;
  if (params.return_logprobs != 0) body["logprobs"] = 0;
  if (params.return_prompt_logprobs != 0) body["prompt_logprobs"] = 0;
  if (params.extra_json == nullptr) return body;

  const Json extra = parse_json(params.extra_json, "`params.extra_json`");
  if (!extra.is_object()) fail("`params.extra_json` must be an object");
  for (const char* name : {"n", "prompt", "messages", "stream"}) {
    if (extra.contains(name)) fail("`params.extra_json` must not set `{}`; quire_call takes a whole request", name);
  }
  body.update(extra);
  return body;
}

// `make_prompt` gives the value of `prompt_field`.
template <typename MakePrompt>
quire_status generate(quire_model* model, const char* prompt_field, MakePrompt make_prompt, const quire_params* given,
                      quire_completion** completion) {
  return guarded([&] {
    if (completion != nullptr) *completion = nullptr;
    CallQueue queue(required(model, "model").served);
    const quire_params params = given != nullptr ? read_struct(given, "params") : quire_params{};
    if (params.on_piece == nullptr) required(completion, "completion");
    Json body = given != nullptr ? fields_of(params) : Json::object();
    body[prompt_field] = make_prompt();
    body["stream"] = params.on_piece != nullptr;
    queue.submit(0, kOfflineRoute, body.dump());

    Completion all;
    while (const std::optional<CallQueue::Event> event = queue.wait(std::nullopt)) {
      if (event->error) throw Error(*event->error);
      for (const auto range : std::views::split(event->text, '\n')) {
        const std::string_view line(range.begin(), range.end());
        if (line.empty()) continue;
        const Json reply = parse_json(line, "the reply");
        if (reply.contains("error")) throw error_of(reply.at("status"), line);
        all.add(reply);
        if (params.on_piece == nullptr) continue;
        Completion piece;
        piece.add(reply);
        const quire_completion view = piece.view();
        if (params.on_piece(params.user_data, &view) != 0) throw Cancelled();
      }
    }
    if (completion != nullptr) *completion = all.whole();
  });
}

Json messages_of(const quire_message* messages, size_t count) {
  Json list = Json::array();
  // The stride is the caller's sizeof, which may be a later header's.
  const auto* next = reinterpret_cast<const char*>(messages);
  for (size_t i = 0; i < count; ++i) {
    const std::string name = fmt::format("messages[{}]", i);
    const quire_message message = read_struct(reinterpret_cast<const quire_message*>(next), name);
    list.push_back(
        {{"role", text_of(message.role, name + ".role")}, {"content", text_of(message.content, name + ".content")}});
    next += message.size;
  }
  return list;
}

}  // namespace

quire_status quire_generate(quire_model* model, const char* prompt, const quire_params* params,
                            quire_completion** completion) {
  return generate(model, "prompt", [&] { return Json(text_of(prompt, "prompt")); }, params, completion);
}

quire_status quire_generate_from_tokens(quire_model* model, const int32_t* prompt, size_t token_count,
                                        const quire_params* params, quire_completion** completion) {
  const auto make_prompt = [&] {
    const std::span<const int32_t> tokens = list_of(prompt, token_count, "prompt");
    return Json(std::vector(tokens.begin(), tokens.end()));
  };
  return generate(model, "prompt", make_prompt, params, completion);
}

quire_status quire_chat(quire_model* model, const quire_message* messages, size_t message_count,
                        const quire_params* params, quire_completion** completion) {
  return generate(model, "messages", [&] { return messages_of(messages, message_count); }, params, completion);
}
