// OpenAI's /v1/completions.

#include <algorithm>
#include <unordered_set>

#include "api/fields/sampling_fields.h"
#include "api/handlers.h"
#include "api/openai/fill_in_the_middle.h"
#include "api/openai/openai_writer.h"
#include "text/tokenizer/utf8.h"

namespace quire::api {
namespace {

constexpr int kDefaultMaxTokens = 16;

class CompletionWriter : public OpenAiWriter {
 public:
  CompletionWriter(const Generation& generation, const OpenAiStyle& style)
      : OpenAiWriter(generation, style, "cmpl-", "text_completion"),
        offsets_(static_cast<size_t>(generation.prepared().choices())) {}

 private:
  void write_output(JsonWriter& json, const Delta& delta) override {
    const PreparedRequest& prepared = generation_.prepared();
    const std::string text = joined_text(delta.blocks, Block::Kind::content);
    const bool echo = style_.echo && delta.first;
    json.member("text", echo ? prepared.prompt_text(delta.choice) + text : text);
    if (delta.first) write_prompt(json, delta);
    if (!prepared.request.sampling.logprobs) {
      json.member("logprobs", nullptr);
      return;
    }

    // Nothing precedes the prompt's first token, so it has no score.
    const ScoredToken unscored{.token = prepared.prompt_of(delta.choice).tokens.front()};
    std::vector<const ScoredToken*> tokens;
    if (echo) {
      tokens.push_back(&unscored);
      for (const ScoredToken& token : delta.prompt_scores) tokens.push_back(&token);
    }
    for (const ScoredToken& token : delta.tokens) tokens.push_back(&token);
    int64_t& offset = offsets_[static_cast<size_t>(delta.choice)];
    if (delta.first) offset = 0;
    write_logprobs(json, tokens, &unscored, offset);
  }

  void write_logprobs(JsonWriter& json, const std::vector<const ScoredToken*>& tokens, const ScoredToken* unscored,
                      int64_t& offset) const {
    json.begin_object("logprobs").begin_array("tokens");
    for (const ScoredToken* token : tokens) json.value(spell(token->token));
    json.end_array().begin_array("token_logprobs");
    for (const ScoredToken* token : tokens) {
      json.value(token == unscored ? std::nullopt : std::optional(finite(token->logprob)));
    }
    json.end_array().begin_array("top_logprobs");
    for (const ScoredToken* token : tokens) {
      if (token == unscored) {
        json.value(nullptr);
      } else {
        write_alternatives(json, *token);
      }
    }
    json.end_array().begin_array("text_offset");
    for (const ScoredToken* token : tokens) {
      json.value(offset);
      offset += characters_in(token->token);
    }
    json.end_array().end_object();
  }

  // Two ids may have one spelling, and an object only one member of that name: the likelier keeps it.
  void write_alternatives(JsonWriter& json, const ScoredToken& scored) const {
    std::unordered_set<std::string> names;
    const auto write = [&](TokenId token, float logprob) {
      if (const auto [name, is_new] = names.insert(spell(token)); is_new) json.member(*name, finite(logprob));
    };
    const auto wanted = static_cast<size_t>(*generation_.prepared().request.sampling.logprobs);
    json.begin_object();
    for (const auto& [token, logprob] : std::span(scored.top).first(std::min(wanted, scored.top.size()))) {
      write(token, logprob);
    }
    write(scored.token, scored.logprob);
    json.end_object();
  }

  // This route has no field for raw bytes, so part of a character is spelled as OpenAI does: "bytes:\xe2\x80".
  std::string spell(TokenId token) const {
    std::string name = token_name(token);
    if (valid_utf8_prefix(name) == name.size()) return name;
    std::string spelled = "bytes:";
    for (const char byte : name) spelled += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    return spelled;
  }

  int64_t characters_in(TokenId token) const {
    const std::shared_ptr<const Tokenizer>& tokenizer = generation_.prepared().tokenizer;
    const std::string_view bytes = tokenizer ? tokenizer->bytes(token) : "";
    return std::count_if(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
  }

  std::vector<int64_t> offsets_;
};

}  // namespace

Reply create_completion(ServedModel& model, Body& body, const Call& call) {
  body.refuse("prompt_embeds", "a prompt is text or token ids");
  for (const char* field : {"thinking_token_budget", "messages", "system", "tools", "documents"}) {
    body.refuse(field, "it needs a chat template, so use a chat route");
  }
  GenerationRequest request = read_common_fields(model, body);
  const OpenAiStyle style = read_openai_fields(model, body, request);
  request.prompts = read_prompts(body.take("prompt").required(), model.info().vocabulary);
  request.add_special_tokens = body.take("add_special_tokens").flag(true);
  if (const std::string suffix = body.take("suffix").text(); !suffix.empty()) {
    if (style.echo) reject("suffix", "cannot be combined with `echo`");
    fill_in_the_middle(model, suffix, request);
  }

  read_output_limit(body, 0, request);
  if (!request.max_tokens) {
    request.max_tokens = std::max(kDefaultMaxTokens, request.sampling.min_tokens);
    request.fit_max_tokens = true;
  }

  SamplingParams& sampling = request.sampling;
  sampling.logprobs = body.take("logprobs").integer(0, model.options().max_logprobs);
  if (style.echo && sampling.logprobs) sampling.prompt_logprobs = std::max(sampling.prompt_logprobs, sampling.logprobs);
  return generate<CompletionWriter>(model, std::move(request), call, style);
}

}  // namespace quire::api
