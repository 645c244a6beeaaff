// /v1/audio/transcriptions and /v1/audio/translations.

#include <algorithm>
#include <array>

#include "api/handlers.h"
#include "api/speech/transcript_body.h"
#include "base/json.h"
#include "checkpoint/system.h"
#include "serving/input/form.h"

namespace quire::api {
namespace {

constexpr size_t kMaxFieldBytes = size_t{64} << 10;

constexpr std::array<std::string_view, 7> kTextFields = {"model",    "prompt",     "language",  "hotwords",
                                                         "keywords", "cache_salt", "request_id"};

constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kRefusals = {{
    {"use_beam_search", "speech is decoded a token at a time"},
    {"include", "`verbose_json` gives each segment's avg_logprob"},
    {"hotwords", "put the words in `prompt`"},
    {"keywords", "put the words in `prompt`"},
    {"known_speaker_names", "speakers are not told apart"},
    {"known_speaker_references", "speakers are not told apart"},
    {"transcript_mode", "there are no such modes"},
    {"ignore_eos", "a window's text ends where the model ends it"},
    {"watermarking", "replies are not watermarked"},
    {"vllm_xargs", "there are no extensions to read it"},
}};

// A form's values are all text. Python's clients spell a flag "True".
Json value_of(std::string_view name, const std::string& text) {
  if (std::ranges::count(kTextFields, name) > 0 || text.find_first_of("[{\"") != std::string::npos) return text;
  const Json value = text.empty() ? Json() : Json::parse(lower_case(text), nullptr, false);
  return value.is_discarded() ? Json(text) : value;
}

// `name[]` adds to a list, and `name[key]` to an object.
void add_field(Json& fields, const FormPart& part) {
  const size_t bracket = std::min(part.name.find('['), part.name.size());
  const std::string name = part.name.substr(0, bracket);
  if (part.content.size() > kMaxFieldBytes) {
    reject(name, "has {} bytes; the limit is {}", part.content.size(), kMaxFieldBytes);
  }
  Json value = value_of(name, std::string(part.content));
  Json& field = fields[name];
  if (part.name.substr(bracket) == "[]" || name == "timestamp_granularities") {
    if (field.is_null() || field.is_array()) return field.push_back(std::move(value));
  } else if (bracket < part.name.size()) {
    if (field.is_null() || field.is_object()) return void(field[part.name.substr(bracket)] = std::move(value));
  } else if (field.is_null()) {
    return void(field = std::move(value));
  }
  reject(name, "is given more than once");
}

// Gives the file, and makes `body` the other fields.
std::string_view read_form(Body& body, const Call& call) {
  const auto fields = std::make_shared<Json>(Json::object());
  std::optional<std::string_view> file;
  const auto parse = [&] { return parse_form(call.content_type, call.raw_body); };
  for (const FormPart& part : with_reason("the form is malformed", parse)) {
    if (part.name != "file") {
      add_field(*fields, part);
    } else if (std::exchange(file, part.content)) {
      reject("file", "is given more than once");
    }
  }
  if (!file) reject("file", "is required");
  body = Body(Field(fields, {}));
  return *file;
}

void refuse_what_is_missing(Body& body, bool translate) {
  for (const auto& [field, reason] : kRefusals) body.refuse(field, reason);
  if (body.take("n").integer(1) > 1) reject("n", "is not supported: a recording has one transcript");
  for (const Field& granularity : body.take("timestamp_granularities").items()) {
    if (granularity.one_of({"segment", "word"}) == "word") {
      reject("timestamp_granularities", "has \"word\", which is not supported: timestamps are given for each segment");
    }
  }
  if (const Field strategy = body.take("chunking_strategy"); strategy && strategy.dump() != "\"auto\"") {
    reject("chunking_strategy", "can only be \"auto\": long audio is cut at its pauses");
  }
  if (const std::string target = body.take("to_language").text(); !target.empty() && (!translate || target != "en")) {
    reject("to_language", "is not supported: speech is translated only into English, at /v1/audio/translations");
  }
}

std::string read_language(Body& body) {
  const Field language = body.take("language");
  const std::vector<Field> languages = body.take("languages").items();
  if (languages.size() + (language.is_set() ? 1 : 0) > 1) {
    reject("languages", "is not supported with more than one language: name one, or none to have it detected");
  }
  return (languages.empty() ? language : languages.front()).text(kMaxPhraseBytes);
}

TranscriptStyle read_style(const ServedModel& model, Body& body, const Call& call, bool translate) {
  const std::string format = body.take("response_format").one_of({"json", "text", "verbose_json", "srt", "vtt"});
  TranscriptStyle style;
  style.format = format.empty() ? "json" : format;
  style.id = (translate ? "translate-" : "transcribe-") + call.request_id;
  style.model = model.name();
  style.translate = translate;
  style.stream = body.take("stream").flag();
  style.final_usage = body.take("stream_include_usage").flag();
  style.running_usage = body.take("stream_continuous_usage_stats").flag();
  if (!style.stream && (style.final_usage || style.running_usage)) {
    reject(style.final_usage ? "stream_include_usage" : "stream_continuous_usage_stats", "needs `stream`");
  }
  return style;
}

Reply transcribe(ServedModel& model, Body& body, const Call& call, bool translate) {
  const std::string_view file = call.file ? *call.file : read_form(body, call);
  body.take("model");  // It chose `model`.
  refuse_what_is_missing(body, translate);
  TranscriptStyle style = read_style(model, body, call, translate);
  TranscriptionRequest request;
  request.language = read_language(body);
  request.prompt = body.take("prompt").text(kMaxFieldBytes);
  request.translate = translate;
  request.timestamps = style.format != "json" && style.format != "text";
  request.seed = body.take("seed").wide_integer();
  request.max_tokens = body.take("max_completion_tokens").integer(1);
  request.priority = body.take("priority").wide_integer().value_or(0);
  request.cache_salt = body.take("cache_salt").text(kMaxPhraseBytes);
  request.adapter = call.adapter;
  request.engine = call.engine;
  request.tracer = call.tracer;
  request.id = call.request_id;
  read_sampling_numbers(body, request.sampling);
  // Such a caller is a program, to which a misspelt field is a mistake and not a newer client's.
  if (call.file && !body.ignored().empty()) reject(body.ignored().front(), "is not a known field");
  return reply_with_transcript(
      std::make_unique<Transcription>(model, std::string(file), std::move(request), call.wake, call.received),
      std::move(style));
}

}  // namespace

Reply create_transcription(ServedModel& model, Body& body, const Call& call) {
  return transcribe(model, body, call, false);
}

Reply create_translation(ServedModel& model, Body& body, const Call& call) {
  return transcribe(model, body, call, true);
}

}  // namespace quire::api
