#include "serving/speech/speech_prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "checkpoint/system.h"
#include "media/processors/media_prompt.h"
#include "serving/input/request_error.h"
#include "serving/media/model_media.h"
#include "serving/model/served_model.h"

namespace quire {
namespace {

constexpr std::string_view kQwenWordsMark = "<asr_text>";

const std::map<std::string, std::string>& qwen_languages() {
  static const std::map<std::string, std::string> names = {
      {"ar", "Arabic"},   {"cs", "Czech"},      {"da", "Danish"},     {"de", "German"},     {"el", "Greek"},
      {"en", "English"},  {"es", "Spanish"},    {"fa", "Persian"},    {"fi", "Finnish"},    {"fil", "Filipino"},
      {"fr", "French"},   {"hi", "Hindi"},      {"hu", "Hungarian"},  {"id", "Indonesian"}, {"it", "Italian"},
      {"ja", "Japanese"}, {"ko", "Korean"},     {"mk", "Macedonian"}, {"ms", "Malay"},      {"nl", "Dutch"},
      {"pl", "Polish"},   {"pt", "Portuguese"}, {"ro", "Romanian"},   {"ru", "Russian"},    {"sv", "Swedish"},
      {"th", "Thai"},     {"tr", "Turkish"},    {"vi", "Vietnamese"}, {"yue", "Cantonese"}, {"zh", "Chinese"}};
  return names;
}

constexpr std::string_view kVoxtralLanguages[] = {"ar", "de", "en", "es", "fr", "hi", "it", "nl", "pt"};

TokenId needed_token(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::optional<TokenId> token = tokenizer.find(spelling);
  if (!token) fail(ErrorKind::unsupported, "the tokenizer has no {}, which this model transcribes with", spelling);
  return *token;
}

}  // namespace

SpeechPrompt::SpeechPrompt(const ServedModel& model, const std::string& language, const std::string& context)
    : tokenizer_(*model.text().tokenizer({})),
      processor_(model.media().processors({}).of(Modality::audio)),
      language_(plain_language_code(language)) {
  const auto check_language = [&](const auto& codes) {
    if (language.empty() || std::ranges::find(codes, language_) != std::ranges::end(codes)) return;
    reject("language", "is '{:.20}', and must be one of the codes {}", language, fmt::join(codes, ", "));
  };
  if (model.speech().model == SpeechModel::qwen3_asr) {
    check_language(std::views::keys(qwen_languages()));
    write_for_qwen(context);
  } else {
    check_language(kVoxtralLanguages);
    write_for_voxtral(context);
  }
}

void SpeechPrompt::write_for_qwen(const std::string& context) {
  const TokenId mark = needed_token(tokenizer_, kQwenWordsMark);
  text_ = "<|im_start|>system\n";
  if (!context.empty()) plain_ = {{text_.size(), text_.size() + context.size()}};
  text_ += fmt::format("{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", context,
                       processor_.spelling);
  if (language_.empty()) {
    words_mark_ = mark;
  } else {
    text_ += fmt::format("language {}{}", qwen_languages().at(language_), kQwenWordsMark);
  }
}

void SpeechPrompt::write_for_voxtral(const std::string& context) {
  if (!trimmed(context).empty()) reject("prompt", "is not supported: Voxtral takes none when it transcribes");
  needed_token(tokenizer_, "[TRANSCRIBE]");
  text_ = fmt::format("<s>[INST]{}[/INST]{}[TRANSCRIBE]", processor_.spelling,
                      language_.empty() ? "" : "lang:" + language_);
}

Request SpeechPrompt::request_for(const std::vector<float>& samples) const {
  const MediumPlan plan = processor_.plan_sound({std::ssize(samples), [&] { return samples; }});
  const Digest digest = Sha256().update(std::as_bytes(std::span(samples))).finish();
  const auto medium =
      std::make_shared<Medium>(Medium{Modality::audio, digest, plan.grid, std::vector<float>(plan.numbers())});
  plan.fill(medium->rows.data());
  const MediumInText placed{&processor_, text_.rfind(processor_.token), plan.layout, medium};
  MediaPrompt prompt = encode_with_media(tokenizer_, text_, false, plain_, {&placed, 1});
  return {.prompt = std::move(prompt.tokens), .media = std::make_shared<PromptMedia>(std::move(prompt.media))};
}

// "language English<asr_text>...", or "language None" for no speech.
SpeechPrompt::Words SpeechPrompt::read(std::span<const ScoredToken> reply) const {
  const auto mark = std::ranges::find(reply, words_mark_.value_or(-1), &ScoredToken::token);
  if (mark == reply.end()) return {language_, 0};
  std::string opening;
  for (const ScoredToken& token : std::span(reply.begin(), mark)) opening += tokenizer_.bytes(token.token);
  Words words{.first_token = static_cast<size_t>(mark - reply.begin()) + 1};
  for (const auto& [code, name] : qwen_languages()) {
    if (trimmed(opening) == "language " + name) words.language = code;
  }
  return words;
}

}  // namespace quire
