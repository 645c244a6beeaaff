#include "serving/generation/prepared_request.h"

#include <algorithm>

#include "serving/generation/plugin_rules.h"
#include "serving/generation/reply_plan.h"
#include "serving/input/request_error.h"

namespace quire {
namespace {

EncodedPrompt encode(const ServedModel& model, Prompt prompt, PreparedRequest& prepared) {
  if (auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) return {std::move(*tokens)};
  if (auto* text = std::get_if<std::string>(&prompt)) return encode_text(model, prepared.request, std::move(*text));
  if (auto* text = std::get_if<TextWithMedia>(&prompt)) return encode_text(model, prepared.request, std::move(*text));
  const auto& conversation = std::get<Conversation>(prompt);
  const ChatFormat format = choose_chat_format(model, conversation);
  EncodedPrompt encoded = encode_conversation(model, prepared.request, format, conversation);
  plan_reply(model.options(), format, conversation, *encoded.text, prepared);
  return encoded;
}

// A word is other tokens after a space than at the start of a text.
std::vector<std::vector<TokenId>> encode_bad_words(const ServedModel& model, const std::vector<std::string>& words) {
  std::vector<std::vector<TokenId>> phrases;
  for (const std::string& word : words) {
    const Tokenizer& tokenizer = *model.text().tokenizer("bad_words");
    const std::string bare = word.substr(std::min(word.find_first_not_of(' '), word.size() - 1));
    for (const std::string& form : {bare, " " + bare}) {
      std::vector<TokenId> phrase = tokenizer.encode(form, false);
      if (!phrase.empty() && (phrases.empty() || phrase != phrases.back())) phrases.push_back(std::move(phrase));
    }
  }
  return phrases;
}

void prepare_sampling(ServedModel& model, PreparedRequest& prepared) {
  GenerationRequest& request = prepared.request;
  SamplingParams& sampling = request.sampling;
  if (!request.seed) request.seed = model.seeds().draw();
  sampling.banned_phrases = encode_bad_words(model, request.bad_words);
  if (request.max_tokens && sampling.min_tokens > *request.max_tokens) {
    reject("min_tokens", "is {}, and the reply may have only {}", sampling.min_tokens, *request.max_tokens);
  }

  prepared.own_stop_tokens = sampling.stop_tokens;
  // A finished grammar allows only an end token, so `ignore_eos` cannot lift those.
  if (!request.ignore_eos || request.grammar) {
    sampling.stop_tokens.insert(sampling.stop_tokens.end(), model.defaults().end_tokens.begin(),
                                model.defaults().end_tokens.end());
  }
  std::sort(sampling.stop_tokens.begin(), sampling.stop_tokens.end());
  sampling.stop_tokens.erase(std::unique(sampling.stop_tokens.begin(), sampling.stop_tokens.end()),
                             sampling.stop_tokens.end());

  if (!request.stop.empty()) model.text().tokenizer("stop");
  for (std::string& stop : request.stop) {
    const bool closes = prepared.opening && prepared.opening->format.closes_reasoning(stop);
    (closes ? prepared.closing_stops : prepared.stops).emplace_back(std::move(stop));
  }
  if (prepared.stops.empty()) prepared.opening.reset();
}

void check_size(const PreparedRequest& prepared) {
  const SamplingParams& sampling = prepared.request.sampling;
  size_t listed = sampling.logit_bias.size() + sampling.allowed_tokens.size();
  for (const std::vector<TokenId>& phrase : sampling.banned_phrases) listed += phrase.size();
  size_t total = 0;
  for (const EncodedPrompt& prompt : prepared.prompts) total += (prompt.tokens.size() + listed) * prepared.request.n;
  if (total > kMaxRequestTokens) {
    reject("n", "times the prompts and token lists comes to {} tokens; the limit is {}", total, kMaxRequestTokens);
  }
}

}  // namespace

std::string PreparedRequest::prompt_text(int choice) const {
  const EncodedPrompt& prompt = prompt_of(choice);
  if (prompt.text) return *prompt.text;
  return tokenizer ? tokenizer->decode(prompt.tokens, false) : std::string();
}

int64_t PreparedRequest::seed_of_prompt(int prompt) const {
  if (prompt == 0) return *request.seed;
  // SplitMix64's finaliser, so that the lists of neighbouring seeds share none.
  uint64_t bits = static_cast<uint64_t>(*request.seed) + 0xD1B54A32D192ED03 * static_cast<uint64_t>(prompt);
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  // Below 2^53, as a drawn seed is.
  return static_cast<int64_t>((bits ^ (bits >> 31)) >> 11);
}

Request PreparedRequest::engine_request(int choice) const {
  const EncodedPrompt& prompt = prompt_of(choice);
  Request made{.prompt = prompt.tokens,
               .sampling = request.sampling,
               .priority = request.priority,
               .cache_salt = request.cache_salt,
               .adapter = request.adapter};
  made.media = prompt.media;
  made.rules = rules;
  made.sampling.seed = static_cast<uint64_t>(seed_of_prompt(choice / request.n));
  made.sampling.choice = static_cast<uint32_t>(choice % request.n);
  made.sampling.max_tokens = prompt.max_tokens;
  made.sampling.min_tokens = std::min(request.sampling.min_tokens, prompt.max_tokens);

  const std::vector<TokenId>& stop_tokens = request.sampling.stop_tokens;
  std::unique_ptr<TokenConstraint> answer = grammar ? grammar->start(stop_tokens) : nullptr;
  made.constraint =
      reasoning ? constrain_after_reasoning(tokenizer, *reasoning, std::move(answer), stop_tokens) : std::move(answer);
  return made;
}

PreparedRequest prepare_request(ServedModel& model, GenerationRequest request) {
  std::vector<Prompt> prompts = std::exchange(request.prompts, {});
  if (std::ssize(prompts) * request.n > kMaxChoices) {
    reject("n", "times the number of prompts is {}; the limit is {}", std::ssize(prompts) * request.n, kMaxChoices);
  }
  PreparedRequest prepared{.request = std::move(request)};
  if (model.text().has_tokenizer()) prepared.tokenizer = model.text().tokenizer({});
  for (Prompt& prompt : prompts) {
    prepared.prompts.push_back(encode(model, std::move(prompt), prepared));
    fit_to_context(model, prepared.request, prepared.prompts.back());
  }
  prepare_sampling(model, prepared);
  check_size(prepared);
  prepared.rules = start_rules(model, prepared.request);

  std::optional<GrammarSpec>& spec = prepared.request.grammar;
  if (prepared.request.beam_search && (spec || prepared.reasoning)) {
    reject("use_beam_search",
           "cannot be combined with structured output, a required call, a strict tool or a thinking budget");
  }
  if (prepared.request.beam_search && prepared.request.max_tokens == 0)
    reject("max_tokens", "must be positive for beam search");
  if (spec) {
    if (prepared.request.sampling.stop_tokens.empty()) {
      reject("stop_token_ids", "is needed for structured output, since this model names no end token");
    }
    prepared.grammar = with_reason("the reply's schema or grammar is refused",
                                   [&] { return model.text().grammars("structured_outputs").compile(*spec); });
    spec.reset();
  }
  return prepared;
}

}  // namespace quire
