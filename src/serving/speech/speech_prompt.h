#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/request.h"
#include "media/processors/processor.h"
#include "serving/speech/speech_settings.h"
#include "text/tokenizer/tokenizer.h"

namespace quire {

class ServedModel;

// How a language model that hears is asked for a window's words, and how it answers.
class SpeechPrompt {
 public:
  struct Words {
    std::string language;  // A code. Empty where the model does not say, or heard no speech.
    size_t first_token = 0;
  };

  // `language` and `context` may be empty. Fails where the model cannot be told them.
  SpeechPrompt(const ServedModel& model, const std::string& language, const std::string& context);

  const std::string& language() const { return language_; }

  // It has the prompt and its media.
  Request request_for(const std::vector<float>& samples) const;
  Words read(std::span<const ScoredToken> reply) const;

 private:
  void write_for_qwen(const std::string& context);
  void write_for_voxtral(const std::string& context);

  const Tokenizer& tokenizer_;
  MediumProcessor processor_;
  std::string language_;
  std::string text_;
  std::vector<ByteRange> plain_;
  std::optional<TokenId> words_mark_;  // Set where a reply names its language, and then has this token.
};

}  // namespace quire
