#include "api/endpoints.h"

#include <algorithm>
#include <array>

#include "api/fields/conversation_fields.h"
#include "api/handlers.h"
#include "base/log.h"
#include "serving/input/early_checks.h"
#include "serving/input/form.h"
#include "serving/model/adapter_registry.h"
#include "serving/requests/random_id.h"

namespace quire::api {
namespace {

Reply tokenize(ServedModel& model, Body& body, const Call& /*call*/) {
  const bool is_chat = static_cast<bool>(body.take("messages"));
  const Prompt prompt = is_chat ? Prompt(read_chat_conversation(body)) : body.take("prompt").required().text();
  const std::vector<TokenId> tokens = encode_prompt(model, prompt, body.take("add_special_tokens").flag(!is_chat));

  std::string out;
  JsonWriter json(out);
  json.begin_object().member("count", tokens.size()).member("max_model_len", model.info().max_model_len);
  if (is_chat && body.take("return_prompt_text").flag()) {
    json.member("prompt_text", conversation_text(model, std::get<Conversation>(prompt)));
  }
  json.member("tokens", tokens).key("token_strs");
  if (body.take("return_token_strs").flag()) {
    json.begin_array();
    for (const TokenId token : tokens) json.value(model.text().tokenizer("prompt")->spelling(token));
    json.end_array();
  } else {
    json.value(nullptr);
  }
  json.end_object();
  return Reply(std::move(out));
}

Reply detokenize(ServedModel& model, Body& body, const Call& /*call*/) {
  const Tokenizer& tokenizer = *model.text().tokenizer("/detokenize");
  const std::vector<TokenId> tokens =
      body.take("tokens").required().tokens(std::max(tokenizer.size(), model.info().vocabulary));
  std::string out;
  JsonWriter(out).begin_object().member("prompt", tokenizer.decode(tokens, false)).end_object();
  return Reply(std::move(out));
}

Reply describe_tokenizer(ServedModel& model, Body& /*body*/, const Call& /*call*/) {
  const Tokenizer& tokenizer = *model.text().tokenizer("/tokenizer_info");
  std::string out;
  JsonWriter json(out);
  json.begin_object().member("tokenizer_class", "PreTrainedTokenizerFast").member("vocab_size", tokenizer.size());
  json.member("model_max_length", model.info().max_model_len);
  for (const auto& [name, token] : tokenizer.named_tokens()) json.member(name, token);
  json.text_or_null("chat_template", model.text().chat_format("/tokenizer_info").chat_template.source(false))
      .end_object();
  return Reply(std::move(out));
}

Reply report_version(ModelSource& /*models*/, const Call& /*call*/) {
  return Reply(R"({"version":")" QUIRE_VERSION R"("})");
}

Reply reset_prefix_cache(ServedModel& model, Body& /*body*/, const Call& /*call*/) {
  model.engines().reset_prefix_cache();
  return Reply(R"({"success":true})");
}

constexpr std::array kEndpoints = {
    Endpoint{"POST", "/v1/completions", Protocol::openai, create_completion},
    Endpoint{"POST", "/v1/chat/completions", Protocol::openai, create_chat_completion},
    Endpoint{"POST", "/v1/responses", Protocol::openai, create_response},
    Endpoint{"GET", "/v1/responses/{id}", Protocol::openai, retrieve_response},
    Endpoint{"DELETE", "/v1/responses/{id}", Protocol::openai, delete_response},
    Endpoint{"GET", "/v1/responses/{id}/input_items", Protocol::openai, list_input_items},
    Endpoint{"POST", "/v1/messages", Protocol::anthropic, create_message},
    Endpoint{"POST", "/v1/completions/render", Protocol::openai, rendered<create_completion, Rendering::list>},
    Endpoint{"POST", "/v1/chat/completions/render", Protocol::openai, rendered<create_chat_completion>},
    Endpoint{"POST", "/v1/responses/render", Protocol::openai, rendered<create_response>},
    Endpoint{"POST", "/v1/messages/render", Protocol::anthropic, rendered<create_message>},
    Endpoint{"POST", "/v1/messages/count_tokens", Protocol::anthropic, count_message_tokens},
    Endpoint{"POST", "/v1/audio/transcriptions", Protocol::openai, create_transcription, BodyFormat::raw},
    Endpoint{"POST", "/v1/audio/translations", Protocol::openai, create_translation, BodyFormat::raw},
    Endpoint{"POST", "/v1/embeddings", Protocol::openai, create_embeddings},
    Endpoint{"POST", "/v2/embed", Protocol::openai, embed_for_cohere},
    Endpoint{"POST", "/pooling", Protocol::openai, create_pooling},
    Endpoint{"POST", "/classify", Protocol::openai, classify},
    Endpoint{"POST", "/score", Protocol::openai, score},
    Endpoint{"POST", "/v1/score", Protocol::openai, score},
    Endpoint{"POST", "/rerank", Protocol::openai, rerank},
    Endpoint{"POST", "/v1/rerank", Protocol::openai, rerank},
    Endpoint{"POST", "/v2/rerank", Protocol::openai, rerank},
    Endpoint{"GET", "/v1/models", Protocol::openai, list_models},
    Endpoint{"GET", "/v1/models/{id}", Protocol::openai, describe_model},
    Endpoint{"POST", "/v1/load_lora_adapter", Protocol::openai, load_adapter},
    Endpoint{"POST", "/v1/unload_lora_adapter", Protocol::openai, unload_adapter},
    Endpoint{"POST", "/tokenize", Protocol::openai, tokenize},
    Endpoint{"POST", "/detokenize", Protocol::openai, detokenize},
    Endpoint{"GET", "/tokenizer_info", Protocol::openai, describe_tokenizer},
    Endpoint{"GET", "/version", Protocol::openai, report_version},
    Endpoint{"GET", "/server_info", Protocol::openai, describe_server},
    Endpoint{"POST", "/reset_prefix_cache", Protocol::openai, reset_prefix_cache},
    Endpoint{"POST", "/completion", Protocol::openai, complete_for_llama_server},
    Endpoint{"POST", "/infill", Protocol::openai, infill_for_llama_server},
    Endpoint{"GET", "/props", Protocol::openai, describe_for_llama_server},
    Endpoint{"POST", "/api/chat", Protocol::ollama, chat_for_ollama},
    Endpoint{"POST", "/api/generate", Protocol::ollama, generate_for_ollama},
    Endpoint{"POST", "/api/embed", Protocol::ollama, embed_for_ollama},
    Endpoint{"POST", "/api/show", Protocol::ollama, describe_for_ollama},
    Endpoint{"GET", "/api/tags", Protocol::ollama, list_for_ollama},
    Endpoint{"GET", "/api/ps", Protocol::ollama, list_loaded_for_ollama},
    Endpoint{"GET", "/api/version", Protocol::ollama, report_version},
};

std::string model_named(const Endpoint& endpoint, Body& body, const Call& call) {
  if (endpoint.format == BodyFormat::raw && !call.file && is_form(call.content_type)) {
    const auto parse = [&] { return parse_form(call.content_type, call.raw_body); };
    for (const FormPart& part : with_reason("the form is malformed", parse)) {
      if (part.name == "model") return std::string(part.content.substr(0, kMaxPhraseBytes));
    }
  }
  const Field named = body.take("model");
  return (named ? named : call.query.text("model")).text(kMaxPhraseBytes);
}

std::optional<Reply> run_handler(ModelSource& models, const Endpoint& endpoint, Body body, Call& call) {
  std::string own_id = body.take("request_id").text(kMaxPhraseBytes);
  if (call.request_id.empty()) call.request_id = own_id.empty() ? random_id() : std::move(own_id);
  if (const auto* handler = std::get_if<ServerHandler>(&endpoint.handler)) return (*handler)(models, call);

  std::string name = model_named(endpoint, body, call);
  ServedModel* model = models.take(name);
  if (model == nullptr) return std::nullopt;
  call.adapter = adapter_named(*model, name);
  Reply reply = std::get<ModelHandler>(endpoint.handler)(*model, body, call);
  reply.ignored_fields = body.ignored();
  model->ignored_fields().note(reply.ignored_fields);
  return reply;
}

std::optional<Reply> handle(ModelSource& models, const Endpoint& endpoint, std::string_view text, Call& call) {
  if (call.file && endpoint.format != BodyFormat::raw) fail("{} takes no file", endpoint.path);
  call.raw_body = text;
  const std::string_view json = text.empty() || (endpoint.format == BodyFormat::raw && !call.file) ? "{}" : text;
  // Python's own routes carry its images losslessly, and one photo may then take 30 MB.
  constexpr size_t kMaxOfflineBodyBytes = size_t{1} << 30;
  check_body_size(json, endpoint.path.starts_with("/offline/") ? kMaxOfflineBodyBytes : kMaxBodyBytes);
  const auto root = std::make_shared<Field>(
      with_reason("the body is not valid JSON", [&] { return Field::parse(json, "the request's body"); }));
  std::optional<Reply> reply = run_handler(models, endpoint, Body(Field({root, root->json()}, {})), call);
  // A field that outlives the handler, as a chat's tools do, keeps the whole document. Otherwise a writer may have
  // copied parts of it, to repeat them.
  if (reply) reply->count_in(models.stores().memory, root.use_count() > 1 ? parsed_bytes(json) : json.size());
  return reply;
}

// The part of `path` that stands for the pattern's parameter, which is empty only if it has none. Unset: it does not
// fit.
std::optional<std::string_view> fit(std::string_view pattern, std::string_view path) {
  const size_t open = pattern.find('{');
  if (open == std::string_view::npos) return pattern == path ? std::optional(std::string_view()) : std::nullopt;
  const std::string_view after = pattern.substr(pattern.find('}') + 1);
  if (path.size() <= open + after.size() || !path.starts_with(pattern.substr(0, open)) || !path.ends_with(after)) {
    return std::nullopt;
  }
  return path.substr(open, path.size() - open - after.size());
}

}  // namespace

std::span<const Endpoint> endpoints() { return kEndpoints; }

std::string_view version() { return QUIRE_VERSION; }

const Endpoint* Route::taking(std::string_view method) const {
  const auto found = std::ranges::find(endpoints, method, &Endpoint::method);
  return found == endpoints.end() ? nullptr : *found;
}

Route find_route(std::string_view path) {
  Route route;
  std::string_view shortest = path;
  for (const Endpoint& endpoint : kEndpoints) {
    const std::optional<std::string_view> parameter = fit(endpoint.path, path);
    if (!parameter || parameter->size() > shortest.size()) continue;
    if (parameter->size() < shortest.size()) route.endpoints.clear();
    route.endpoints.push_back(&endpoint);
    shortest = *parameter;
  }
  if (!route.endpoints.empty()) route.parameter = percent_decode(shortest);
  return route;
}

std::shared_ptr<const Adapter> adapter_named(const ServedModel& model, const std::string& name) {
  const std::vector<std::string>& names = model.options().served_model_names;
  if (name.empty() || std::find(names.begin(), names.end(), name) != names.end()) return nullptr;
  if (std::shared_ptr<const Adapter> adapter = model.adapters().find(name)) return adapter;
  refuse_model(name, {&model.name(), 1});
}

Reply answer(ServedModel& model, const Endpoint& endpoint, std::string_view body, Call call) {
  OneModel models(model);
  return answer(models, endpoint, body, std::move(call)).value();
}

std::optional<Reply> answer(ModelSource& models, const Endpoint& endpoint, std::string_view body, Call call) {
  std::optional<Reply> reply = [&]() -> std::optional<Reply> {
    try {
      return handle(models, endpoint, body, call);
    } catch (const std::exception& error) {
      const Failure failure = to_failure(error);
      if (failure.status == 500) log_error("{} failed: {}", endpoint.path, failure.message);
      return Reply(failure, endpoint.protocol);
    }
  }();
  if (reply) reply->request_id = std::move(call.request_id);
  return reply;
}

}  // namespace quire::api
