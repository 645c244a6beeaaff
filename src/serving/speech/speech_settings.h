#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace quire {

class Checkpoint;
class Tokenizer;
struct EngineInfo;

inline constexpr int kTimestampSamples = 320;  // From one timestamp to the next.

// Whisper hears through its encoder. The others are language models with a tower, which a prompt asks to transcribe.
enum class SpeechModel : uint8_t { whisper, qwen3_asr, voxtral };

// What a model's files say of how it transcribes. All but the first two members are Whisper's, whose text lies below
// `end` and whose timestamps come last.
struct SpeechSettings {
  SpeechModel model = SpeechModel::whisper;
  int frames = 0;  // Of features in a window.
  int bands = 0;
  int vocabulary = 0;

  TokenId end = 0;
  TokenId start = 0;
  TokenId translate = 0;
  TokenId transcribe = 0;
  TokenId start_of_prompt = 0;
  TokenId no_speech = 0;
  TokenId no_timestamps = 0;
  TokenId first_timestamp = INT32_MAX;
  TokenId last_opening_timestamp = 0;

  std::map<std::string, TokenId> languages;  // By code, such as "en". Empty for a model of English alone.
  std::string default_language;              // Empty: it is detected.
  std::vector<uint32_t> text_mask;           // The text tokens that are not suppressed, and `end`.
  std::vector<TokenId> suppressed_at_start;

  bool is_timestamp(TokenId token) const { return token >= first_timestamp; }
  // Empty where the model lacks the language.
  std::string language_code(std::string_view name) const;
};

// "EN", "en-US" and "<|en|>" give "en".
std::string plain_language_code(std::string_view name);

// Unset for a model that hears but was not made to transcribe.
std::optional<SpeechSettings> prompted_speech_settings(const Checkpoint& checkpoint);
SpeechSettings read_speech_settings(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const EngineInfo& info);

}  // namespace quire
