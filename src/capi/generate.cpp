// Generating and chatting through structs.

#include <algorithm>
#include <cmath>

#include "api/endpoints.h"
#include "base/json.h"
#include "capi/boundary.h"
#include "capi/offline_route.h"
#include "serving/generation/generation.h"
#include "serving/input/request_error.h"
#include "serving/requests/random_id.h"

using namespace quire;
using namespace quire::capi;

namespace {

// A reply or a piece of one, which owns what its view points to.
class Completion {
 public:
  void add(const PreparedRequest& prepared, const Delta& delta) {
    const SamplingParams& sampling = prepared.request.sampling;
    seed_ = prepared.request.seed.value_or(0);
    if (delta.first) prompt_tokens_ = prepared.prompts.front().tokens;
    if (delta.first && sampling.prompt_logprobs) add_scores(delta.prompt_scores, prompt_logprobs_ = {0});
    text_ += joined_text(delta.blocks, Block::Kind::content);
    reasoning_ += joined_text(delta.blocks, Block::Kind::reasoning);
    for (const Block& block : delta.blocks) {
      if (block.kind == Block::Kind::call) add_call(block);
    }
    for (const ScoredToken& token : delta.tokens) tokens_.push_back(token.token);
    if (sampling.logprobs) add_scores(delta.tokens, logprobs_);
    if (delta.ending) finish_reason_ = finish_reason_of(*delta.ending);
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

  static void add_scores(const std::vector<ScoredToken>& scores, std::vector<float>& logprobs) {
    for (const ScoredToken& score : scores) logprobs.push_back(std::max(score.logprob, kLeastLogprob));
  }

  void add_call(const Block& part) {
    const auto index = static_cast<size_t>(part.call);
    if (index >= calls_.size()) calls_.resize(index + 1);
    ToolCall& call = calls_[index];
    if (!part.id.empty()) call.id = part.id;
    if (!part.name.empty()) call.name = part.name;
    call.arguments += part.text;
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

// The settings are laid under `extra_json`, which wins, and so are checked as the server's fields are.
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

GenerationRequest make_request(const ServedModel& model, Json fields, std::optional<Prompt> prompt) {
  Body body(Field(std::make_shared<const Json>(std::move(fields)), ""));
  const std::string id = body.take("request_id").text(kMaxPhraseBytes);
  std::shared_ptr<const Adapter> adapter = api::adapter_named(model, body.take("model").text(kMaxPhraseBytes));
  GenerationRequest request = read_offline_request(model, body, std::move(prompt));
  request.id = id.empty() ? random_id() : id;
  request.adapter = std::move(adapter);
  return request;
}

Completion run(ServedModel& model, GenerationRequest request, const quire_params& params) {
  request.stream = params.on_piece != nullptr;
  Doorbell doorbell;
  Generation generation(model, std::move(request), [&doorbell] { doorbell.ring(); });
  generation.start();
  Completion all;
  while (!generation.finished()) {
    doorbell.wait(std::chrono::seconds(1));
    for (const Delta& delta : generation.poll()) {
      all.add(generation.prepared(), delta);
      if (params.on_piece == nullptr) continue;
      Completion piece;
      piece.add(generation.prepared(), delta);
      const quire_completion view = piece.view();
      if (params.on_piece(params.user_data, &view) != 0) throw Cancelled();
    }
  }
  return all;
}

// `make_prompt` gives the prompt, or puts a conversation among the fields.
template <typename MakePrompt>
quire_status generate(quire_model* model, MakePrompt make_prompt, const quire_params* given,
                      quire_completion** completion) {
  return guarded([&] {
    if (completion != nullptr) *completion = nullptr;
    ServedModel& served = *required(model, "model").served;
    const quire_params params = given != nullptr ? read_struct(given, "params") : quire_params{};
    if (params.on_piece == nullptr) required(completion, "completion");
    Json fields = given != nullptr ? fields_of(params) : Json::object();
    std::optional<Prompt> prompt = make_prompt(fields);
    const Completion all =
        as_request([&] { return run(served, make_request(served, std::move(fields), std::move(prompt)), params); });
    if (completion != nullptr) *completion = all.whole();
  });
}

std::vector<TokenId> tokens_of(std::span<const int32_t> ids, int vocabulary) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= 0 && ids[i] < vocabulary) continue;
    reject(fmt::format("prompt[{}]", i), "must be a token id from 0 to {}, not {}", vocabulary - 1, ids[i]);
  }
  return {ids.begin(), ids.end()};
}

// A chat template reads a tree of values.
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
  const auto make_prompt = [&](Json& /*fields*/) { return Prompt(std::string(text_of(prompt, "prompt"))); };
  return generate(model, make_prompt, params, completion);
}

quire_status quire_generate_from_tokens(quire_model* model, const int32_t* prompt, size_t token_count,
                                        const quire_params* params, quire_completion** completion) {
  const auto make_prompt = [&](Json& /*fields*/) {
    return Prompt(tokens_of(list_of(prompt, token_count, "prompt"), model->served->info().vocabulary));
  };
  return generate(model, make_prompt, params, completion);
}

quire_status quire_chat(quire_model* model, const quire_message* messages, size_t message_count,
                        const quire_params* params, quire_completion** completion) {
  const auto make_prompt = [&](Json& fields) {
    fields["messages"] = messages_of(messages, message_count);
    return std::optional<Prompt>();
  };
  return generate(model, make_prompt, params, completion);
}
