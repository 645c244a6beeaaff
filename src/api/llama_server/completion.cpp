// llama-server's /completion and /infill.

#include "api/fields/sampling_fields.h"
#include "api/handlers.h"
#include "api/openai/fill_in_the_middle.h"
#include "api/openai/token_logprobs.h"
#include "api/reply/phases.h"

namespace quire::api {
namespace {

class LlamaServerWriter final : public ReplyWriter {
 public:
  static constexpr Protocol kProtocol = Protocol::openai;

  LlamaServerWriter(const Generation& generation, bool with_tokens)
      : ReplyWriter(generation, "cmpl-"),
        with_tokens_(with_tokens),
        counts_(static_cast<size_t>(generation.prepared().choices())) {}

  void write_whole(const std::vector<Delta>& choices, std::string& out) override {
    JsonWriter json(out);
    if (choices.size() > 1) json.begin_array();
    for (const Delta& choice : choices) write(json, choice);
    if (choices.size() > 1) json.end_array();
  }

  // Clients read no text from the event that says `stop`.
  void stream_delta(const Delta& delta, std::string& out) override {
    const auto add_event = [&](const Delta& part) {
      std::string event;
      JsonWriter json(event);
      write(json, part);
      out += "data: " + event + "\n\n";
    };
    if (!delta.tokens.empty() || !delta.blocks.empty())
      add_event({delta.choice, false, {}, delta.tokens, delta.blocks});
    if (delta.ending) add_event({.choice = delta.choice, .ending = delta.ending});
  }

  void stream_failure(const Failure& failure, std::string& out) override {
    out += "data: " + error_body(failure, kProtocol) + "\n\n";
  }

 private:
  void write(JsonWriter& json, const Delta& delta) {
    const PreparedRequest& prepared = generation_.prepared();
    int64_t& count = counts_[static_cast<size_t>(delta.choice)];
    count += std::ssize(delta.tokens);
    json.begin_object()
        .member("index", delta.choice)
        .member("content", joined_text(delta.blocks, Block::Kind::content));
    json.begin_array("tokens");
    for (const ScoredToken& token : with_tokens_ ? std::span(delta.tokens) : std::span<const ScoredToken>())
      json.value(token.token);
    json.end_array().member("stop", delta.ending.has_value()).member("tokens_predicted", count);
    json.member("tokens_evaluated", prepared.prompt_of(delta.choice).tokens.size());
    if (prepared.request.sampling.logprobs && !delta.tokens.empty()) {
      write_token_logprobs(json.key("completion_probabilities"), delta.tokens, *prepared.tokenizer, false, true);
    }
    if (delta.ending) write_ending(json, delta.choice, *delta.ending, count);
    json.end_object();
  }

  void write_ending(JsonWriter& json, int choice, const Ending& ending, int64_t count) const {
    write_identity(json);
    json.member("stop_type", ending.reason == Ending::Reason::length ? "limit" : ending.stop_string ? "word" : "eos");
    json.member("stopping_word", ending.stop_string.value_or("")).member("truncated", false);
    const int cached = generation_.stats(choice).cached_tokens;
    json.member("tokens_cached", cached).begin_object("timings").member("cache_n", cached);
    const auto write_phase = [&](const std::string& name, int64_t tokens,
                                 std::chrono::duration<double, std::milli> time) {
      json.member(name + "_n", tokens).member(name + "_ms", time.count());
      json.member(name + "_per_token_ms", time.count() / static_cast<double>(std::max<int64_t>(tokens, 1)));
      json.member(name + "_per_second", 1000 * static_cast<double>(tokens) / time.count());
    };
    const Phases phases(generation_, choice);
    write_phase("prompt", std::ssize(generation_.prepared().prompt_of(choice).tokens) - cached, phases.prefill);
    write_phase("predicted", count, phases.decode);
    json.end_object();
  }

  const bool with_tokens_;
  std::vector<int64_t> counts_;  // Of each choice's tokens so far.
};

GenerationRequest read_settings(const ServedModel& model, Body& body) {
  body.refuse("lora", "name the adapter in `model`");
  body.refuse("post_sampling_probs", "`n_probs` gives the model's own logprobs");
  GenerationRequest request = read_common_fields(model, body);
  read_output_limit(body, 0, request);
  request.add_special_tokens = true;
  request.n = body.take("n_cmpl").integer(1, kMaxChoices).value_or(1);
  if (const std::optional<int> alternatives = body.take("n_probs").integer(0, model.options().max_logprobs);
      alternatives > 0) {
    model.text().tokenizer("n_probs");
    request.sampling.logprobs = alternatives;
  }
  body.take("cache_prompt").flag();  // The cache changes no result.
  return request;
}

Reply start(ServedModel& model, Body& body, GenerationRequest request, const Call& call) {
  const bool with_tokens = body.take("return_tokens").flag() || request.stream;
  return generate<LlamaServerWriter>(model, std::move(request), call, with_tokens);
}

}  // namespace

Reply complete_for_llama_server(ServedModel& model, Body& body, const Call& call) {
  GenerationRequest request = read_settings(model, body);
  request.prompts = read_prompts(body.take("prompt").required(), model.info().vocabulary);
  return start(model, body, std::move(request), call);
}

Reply infill_for_llama_server(ServedModel& model, Body& body, const Call& call) {
  GenerationRequest request = read_settings(model, body);
  request.prompts = {body.take("input_prefix").required().text()};
  Surroundings surroundings{.start_of_middle = body.take("prompt").text()};
  for (const Field& file : body.take("input_extra").items()) {
    surroundings.other_files.push_back({file["filename"].text(kMaxPhraseBytes), file["text"].required().text()});
  }
  fill_in_the_middle(model, body.take("input_suffix").required().text(), request, surroundings);
  return start(model, body, std::move(request), call);
}

}  // namespace quire::api
