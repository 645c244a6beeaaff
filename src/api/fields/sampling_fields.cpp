#include "api/fields/sampling_fields.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <map>

#include "api/reply/failure.h"

namespace quire::api {
namespace {

constexpr double kMaxBias = 100;

struct Refusal {
  std::string_view field;
  std::string_view reason;
};

constexpr std::array kRefusals = {
    Refusal{"kv_transfer_params", "prefill and decode run in one server"},
    Refusal{"ec_transfer_params", "media are encoded by the server that answers"},
    Refusal{"media_io_kwargs", "use `mm_processor_kwargs`, or the server's --media-io-kwargs"},
    Refusal{"logits_processors", "a plugin's logits rule takes its arguments from `vllm_xargs`"},
    Refusal{"logprob_token_ids", "logprobs are reported for the chosen and the likeliest tokens"},
    Refusal{"repetition_detection", "use a penalty or an output limit"},
    Refusal{"watermarking", "replies are not watermarked"},
    Refusal{"moderation", "replies are not moderated"},
};

// llama-server's samplers, which its clients send whether or not they are on.
struct MissingSampler {
  std::string_view field;
  double off;  // 0 is off too.
};

constexpr std::array kMissingSamplers = {
    MissingSampler{"typical_p", 1},       MissingSampler{"tfs_z", 1},          MissingSampler{"top_n_sigma", -1},
    MissingSampler{"mirostat", 0},        MissingSampler{"dynatemp_range", 0}, MissingSampler{"dry_multiplier", 0},
    MissingSampler{"xtc_probability", 0},
};

struct GrammarField {
  GrammarKind kind;
  std::string_view member;  // Of `structured_outputs`.
  std::string_view alias;   // Of the body, as older clients send it.
};

constexpr std::array kGrammarFields = {
    GrammarField{GrammarKind::json_schema, "json", "guided_json"},
    GrammarField{GrammarKind::json_object, "json_object", "guided_json_object"},
    GrammarField{GrammarKind::regex, "regex", "guided_regex"},
    GrammarField{GrammarKind::choice, "choice", "guided_choice"},
    GrammarField{GrammarKind::ebnf, "grammar", "guided_grammar"},
    GrammarField{GrammarKind::structural_tag, "structural_tag", "structural_tag"},
};

void set_grammar(GenerationRequest& request, GrammarKind kind, const Field& source) {
  // Clients ask for JSON in one field, and say which in another.
  const auto is_set_to = [&](GrammarKind earlier) { return request.grammar && request.grammar->kind == earlier; };
  const bool is_json = is_set_to(GrammarKind::json_schema) || is_set_to(GrammarKind::json_object);
  if (kind == GrammarKind::json_object && is_json) return;
  if (request.grammar && !(kind == GrammarKind::json_schema && is_set_to(GrammarKind::json_object))) {
    reject(source.path(), "is a second constraint on the output; give only one");
  }
  GrammarSpec& spec = request.grammar.emplace(request.grammar_options);
  spec.kind = kind;
  if (kind == GrammarKind::choice) {
    for (const Field& choice : source.items()) spec.choices.push_back(choice.required().text());
  } else if (kind == GrammarKind::regex || kind == GrammarKind::ebnf) {
    spec.text = source.text();
  } else if (kind != GrammarKind::json_object) {
    spec.text = source.is_text() ? source.text() : source.dump();
  }
}

// A `json_schema` is a schema, or OpenAI's {"name": ..., "schema": ...}, which as a schema would allow anything.
void set_schema(GenerationRequest& request, const Field& source) {
  const bool is_wrapped = source.is_object() && source["schema"];
  const Field schema = is_wrapped ? source["schema"] : source;
  // llama-server reads an empty one as any object.
  const bool is_empty = schema.is_object() && !schema.is_set();
  set_grammar(request, is_empty ? GrammarKind::json_object : GrammarKind::json_schema, schema);
}

void read_llama_server_fields(Body& body, GenerationRequest& request) {
  for (const auto& [name, off] : kMissingSamplers) {
    const Field field = body.take(name);
    if (field.is_set() && !(field.is_number() && field.number(-kLargeNumber, kLargeNumber) == off)) {
      reject(name, "is not supported: there is no such sampler, so leave it out or set it to {}", off);
    }
  }
  if (const Field grammar = body.take("grammar"); !grammar.text().empty()) {
    set_grammar(request, GrammarKind::ebnf, grammar);
  }
  if (const Field schema = body.take("json_schema")) set_schema(request, schema);

  const std::optional<double> penalty = body.take("repeat_penalty").number(1 / kLargeNumber, kLargeNumber);
  const int window = body.take("repeat_last_n").integer(-1).value_or(-1);
  request.sampling.repetition_window = std::max(window, 0);
  if (!penalty) return;
  const double wanted = window == 0 ? 1 : *penalty;
  const double other = body.take("repetition_penalty").number(0, kLargeNumber).value_or(1);
  if (wanted != 1 && other != 1 && wanted != other) reject("repeat_penalty", "and `repetition_penalty` differ");
  if (other == 1) request.sampling.repetition_penalty = static_cast<float>(wanted);
}

void read_structured_outputs(const ModelOptions& options, Body& body, GenerationRequest& request) {
  const Field outputs = body.take("structured_outputs");
  Body members(outputs ? outputs.object() : Field::parse("{}", {}));
  GrammarSpec& settings = request.grammar_options;
  settings.disable_any_whitespace = members.take("disable_any_whitespace").flag(options.disable_any_whitespace);
  settings.disable_additional_properties =
      members.take("disable_additional_properties").flag(options.disable_additional_properties);
  const Field old_pattern = body.take("guided_whitespace_pattern");
  const Field pattern = members.take("whitespace_pattern");
  settings.whitespace_pattern = (pattern ? pattern : old_pattern).text(kMaxPhraseBytes);

  for (const auto& [kind, member, alias] : kGrammarFields) {
    for (const Field& source : {members.take(member), body.take(alias)}) {
      if (kind == GrammarKind::json_object ? source.flag() : static_cast<bool>(source))
        set_grammar(request, kind, source);
    }
  }
  // An unknown member may be a constraint, which must not fail open.
  for (const std::string& name : members.ignored()) reject(outputs[name].path(), "is not supported");
}

void read_logit_bias(const Field& field, int vocabulary, SamplingParams& sampling) {
  std::map<TokenId, float> biases;
  // llama-server's is a list of pairs, in which `false` bans the token.
  for (const Field& entry : field.is_list() ? field.items(static_cast<size_t>(vocabulary)) : std::vector<Field>()) {
    const std::vector<Field> pair = entry.items(2);
    if (pair.size() != 2) entry.mismatch("a token id and its bias");
    const bool bans = pair[1].dump() == "false";
    biases[pair[0].required().integer(0, vocabulary - 1).value()] =
        static_cast<float>(bans ? -kMaxBias : pair[1].number(-kMaxBias, kMaxBias).value_or(0));
  }
  for (const auto& [key, bias] : (field.is_list() ? Field() : field).members(static_cast<size_t>(vocabulary))) {
    TokenId token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocabulary) {
      reject(field.path(), "has the key \"{:.40}\", which is not a token id from 0 to {}", key, vocabulary - 1);
    }
    biases[token] = static_cast<float>(bias.number(-kMaxBias, kMaxBias).value_or(0));
  }
  sampling.logit_bias.assign(biases.begin(), biases.end());
}

void read_token_rules(int vocabulary, Body& body, GenerationRequest& request) {
  SamplingParams& sampling = request.sampling;
  read_logit_bias(body.take("logit_bias"), vocabulary, sampling);
  const Field allowed = body.take("allowed_token_ids");
  sampling.allowed_tokens = allowed.tokens(vocabulary, static_cast<size_t>(vocabulary));
  if (allowed && sampling.allowed_tokens.empty()) reject(allowed.path(), "must not be empty");
  request.bad_words = body.take("bad_words").phrases(kMaxBadWords);

  sampling.min_tokens = body.take("min_tokens").integer(0).value_or(0);
  sampling.stop_tokens = body.take("stop_token_ids").tokens(vocabulary, kMaxStopTokens);
  request.stop = body.take("stop").phrases(kMaxStopStrings);
  for (std::string& stop : body.take("stop_sequences").phrases(kMaxStopStrings))
    request.stop.push_back(std::move(stop));
  request.ignore_eos = body.take("ignore_eos").flag();
  request.include_stop_in_output = body.take("include_stop_str_in_output").flag();
  request.skip_special_tokens = body.take("skip_special_tokens").flag(true);
}

}  // namespace

GenerationRequest read_common_fields(const ServedModel& model, Body& body) {
  if (model.info().task != Task::generate) fail("{} gives embeddings or scores, and generates no text", model.name());
  if (model.info().source_rows > 0) fail("{} turns speech into text; use /v1/audio/transcriptions", model.name());
  for (const auto& [field, reason] : kRefusals) body.refuse(field, reason);

  GenerationRequest request{.sampling = model.defaults().sampling};
  read_sampling_numbers(body, request.sampling);
  read_token_rules(model.info().vocabulary, body, request);
  read_structured_outputs(model.options(), body, request);
  read_llama_server_fields(body, request);
  if (model.options().checkpoint.plugins.logits_rules.empty()) {
    body.refuse("vllm_xargs", "no plugin has a logits rule to read it");
  }
  request.rule_arguments = body.take("vllm_xargs").object();
  request.seed = body.take("seed").wide_integer();
  if (request.seed == -1) request.seed.reset();

  const Field truncation = body.take("truncate_prompt_tokens");
  request.truncate_prompt_tokens = truncation.integer(-1);
  if (request.truncate_prompt_tokens == 0) truncation.mismatch("positive, or -1 for what fits");
  request.truncate_right = body.take("truncation_side").one_of({"left", "right"}) == "right";

  request.priority = body.take("priority").wide_integer().value_or(0);
  request.cache_salt = body.take("cache_salt").text(kMaxPhraseBytes);
  request.stream = body.take("stream").flag();
  request.stream_interval =
      std::max(body.take("stream_interval").integer(1).value_or(1), model.options().stream_interval);
  return request;
}

void read_output_limit(Body& body, int least, GenerationRequest& request) {
  // Clients mix up the protocols' names. The newer wins.
  for (const Field& limit :
       {body.take("max_tokens"), body.take("max_output_tokens"), body.take("max_completion_tokens")}) {
    if (!limit) continue;
    // Many clients ask for as much as the context holds with -1.
    request.fit_max_tokens = limit.is_number() && limit.number(std::numeric_limits<double>::lowest(),
                                                               std::numeric_limits<double>::max()) == -1;
    request.max_tokens = request.fit_max_tokens ? std::numeric_limits<int>::max() : limit.integer(least);
  }
  // llama-server's. -1 and -2 ask for as much as the context holds.
  const std::optional<int> predicted = body.take("n_predict").integer(-2);
  if (!predicted) return;
  const int most = *predicted < 0 ? std::numeric_limits<int>::max() : *predicted;
  if (!request.max_tokens) request.fit_max_tokens = true;
  request.max_tokens = std::min(most, request.max_tokens.value_or(most));
}

void read_choice_fields(Body& body, GenerationRequest& request) {
  request.n = body.take("n").integer(1, kMaxChoices).value_or(1);
  if (body.take("best_of").integer(1).value_or(request.n) != request.n) {
    reject("best_of", "is not supported, unless it equals `n`");
  }
  request.beam_search = body.take("use_beam_search").flag();
  request.length_penalty = body.take("length_penalty").number(-10, 10).value_or(1);
  if (!request.beam_search) return;

  if (request.n > kMaxBeams) reject("n", "is the width of the beam search, which may be {} at most", kMaxBeams);
  constexpr std::string_view kReason = "beam search ranks by the model's own logprobs";
  for (const char* field : {"logit_bias", "allowed_token_ids", "bad_words", "frequency_penalty", "presence_penalty"}) {
    body.refuse(field, kReason);
  }
  for (const char* field : {"repetition_penalty", "repeat_penalty"}) {
    if (body.take(field).number(0, kLargeNumber).value_or(1) != 1) body.refuse(field, kReason);
  }
  for (const char* field : {"temperature", "top_k", "top_p", "min_p"}) {
    if (body.take(field).is_set()) body.ignore(field);
  }
}

std::vector<Prompt> read_prompts(const Field& field, int vocabulary) {
  const bool is_batch = field.front().is_text() || field.front().is_list();
  std::vector<Prompt> prompts;
  for (const Field& prompt : is_batch ? field.items(kMaxChoices) : std::vector{field}) {
    if (!prompt.is_text() && !prompt.is_list()) prompt.mismatch("a string, a list of token ids, or a list of either");
    prompts.push_back(prompt.is_text() ? Prompt(prompt.text()) : prompt.tokens(vocabulary));
  }
  return prompts;
}

void read_json_format(const Field& format, GenerationRequest& request) {
  if (format.is_object()) return set_schema(request, format);
  if (format.is_set() && format.one_of({"json"}) == "json") set_grammar(request, GrammarKind::json_object, format);
}

void read_output_format(const Field& format, GenerationRequest& request) {
  if (!format.object().is_set()) return;
  const std::string type = format["type"].required().one_of({"text", "json_object", "json_schema", "structural_tag"});
  if (type == "json_object") {
    set_grammar(request, GrammarKind::json_object, format);
    // llama.cpp's clients put a schema here.
    if (format["schema"].is_set()) set_grammar(request, GrammarKind::json_schema, format["schema"]);
    if (format["json_schema"].is_set()) set_schema(request, format["json_schema"]);
  } else if (type == "json_schema") {
    set_grammar(request, GrammarKind::json_schema,
                (format["schema"] ? format : format["json_schema"].required())["schema"].required());
  } else if (type == "structural_tag") {
    set_grammar(request, GrammarKind::structural_tag, format);
  } else if (format["schema"].is_set() || format["json_schema"].is_set()) {
    reject(format["type"].path(), "is \"text\", but the format has a schema; make it \"json_schema\"");
  }
}

}  // namespace quire::api
