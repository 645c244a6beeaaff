#include "serving/speech/speech_settings.h"

#include <algorithm>

#include "base/checked.h"
#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/system.h"
#include "engine/info.h"
#include "text/tokenizer/tokenizer.h"

namespace quire {
namespace {

constexpr int kLeastMultilingualVocabulary = 51865;

std::string without_marks(std::string_view spelling) {
  const bool is_marked = spelling.size() > 4 && spelling.starts_with("<|") && spelling.ends_with("|>");
  return std::string(is_marked ? spelling.substr(2, spelling.size() - 4) : spelling);
}

// Older checkpoints keep these lists in config.json.
std::vector<TokenId> listed_text_tokens(const Checkpoint& checkpoint, std::string_view key, TokenId end) {
  const Config& generation = checkpoint.generation_config();
  std::vector<TokenId> tokens;
  for (const int64_t token : (generation.has(key) ? generation : checkpoint.config()).integers(key)) {
    if (token >= 0 && token <= end) tokens.push_back(static_cast<TokenId>(token));
  }
  return tokens;
}

}  // namespace

std::string plain_language_code(std::string_view name) {
  const std::string code = lower_case(without_marks(name));
  return code.substr(0, code.find_first_of("-_"));
}

std::string SpeechSettings::language_code(std::string_view name) const {
  const std::string code = plain_language_code(name);
  return (languages.empty() ? code == "en" : languages.contains(code)) ? code : "";
}

std::optional<SpeechSettings> prompted_speech_settings(const Checkpoint& checkpoint) {
  constexpr int kThirtySeconds = 3000;
  for (const std::string& architecture : checkpoint.config().texts("architectures")) {
    if (architecture.starts_with("Qwen3ASR")) return SpeechSettings{SpeechModel::qwen3_asr, kThirtySeconds};
    if (architecture.starts_with("Voxtral")) return SpeechSettings{SpeechModel::voxtral, kThirtySeconds};
  }
  return std::nullopt;
}

SpeechSettings read_speech_settings(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const EngineInfo& info) {
  const Config& generation = checkpoint.generation_config();
  TokenId previous = -1;
  const auto next_token = [&](std::string_view spelling) {
    const TokenId token = tokenizer.find(spelling).value_or(-1);
    if (token <= previous || token + 1 >= info.vocabulary) {
      fail("the tokenizer does not have {} where Whisper's has it", spelling);
    }
    return previous = token;
  };
  SpeechSettings settings{.frames = 2 * info.source_rows,
                          .bands = checkpoint.config().size("num_mel_bins", 80),
                          .vocabulary = info.vocabulary,
                          .end = next_token("<|endoftext|>"),
                          .start = next_token("<|startoftranscript|>"),
                          .translate = next_token("<|translate|>"),
                          .transcribe = next_token("<|transcribe|>"),
                          .start_of_prompt = next_token("<|startofprev|>"),
                          .no_timestamps = next_token("<|notimestamps|>")};
  settings.no_speech = settings.no_timestamps - 1;  // It has two spellings, and timestamps may have none.
  settings.first_timestamp = settings.no_timestamps + 1;
  const double opening = generation.number("max_initial_timestamp_index", 50);
  settings.last_opening_timestamp =
      static_cast<TokenId>(std::min(settings.first_timestamp + std::max(opening, 0.0), info.vocabulary - 1.0));

  if (generation.flag("is_multilingual", info.vocabulary >= kLeastMultilingualVocabulary)) {
    for (TokenId token = settings.start + 1; token < settings.translate; ++token) {
      settings.languages[without_marks(tokenizer.spelling(token))] = token;
    }
  }
  const std::string language = settings.languages.empty() ? "en" : generation.text("language", "");
  settings.default_language = settings.language_code(language);
  if (settings.default_language.empty() && !language.empty()) {
    log_warning("{}: the language '{}' is not a code such as 'en', so a request that names none has it detected",
                generation.origin(), language);
  }

  settings.text_mask.resize(ceil_div(info.vocabulary, 32));
  for (TokenId token = 0; token <= settings.end; ++token) settings.text_mask[token / 32] |= 1U << token % 32;
  for (const TokenId token : listed_text_tokens(checkpoint, "suppress_tokens", settings.end - 1)) {
    settings.text_mask[token / 32] &= ~(1U << token % 32);
  }
  settings.suppressed_at_start = listed_text_tokens(checkpoint, "begin_suppress_tokens", settings.end);
  return settings;
}

}  // namespace quire
