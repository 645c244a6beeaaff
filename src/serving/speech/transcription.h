#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "media/audio/recording.h"
#include "serving/generation/mailbox.h"
#include "serving/model/served_model.h"
#include "serving/speech/segments.h"
#include "serving/speech/speech_prompt.h"

namespace quire {

struct TranscriptionRequest {
  std::string language;  // Empty: the model's own, or else it is detected.
  std::string prompt;    // It precedes every window.
  bool translate = false;
  bool timestamps = false;
  SamplingParams sampling{.temperature = 0};  // Only its numbers count.
  std::optional<int64_t> seed;
  std::optional<int> max_tokens;  // Of each window's text.
  int64_t priority = 0;
  std::string cache_salt;
  std::shared_ptr<const Adapter> adapter;
  std::optional<int> engine;  // Unset: the dispatcher's choice.
  Tracer tracer;
  std::string id;  // For the tracer.
};

// One recording on its way through the engine. It is cut at pauses into windows, many of which run at once. It has no
// thread: its owner polls it once to start, and then after each `wake`. Destroying it cancels what is unfinished.
class Transcription {
 public:
  // Fails where the request or the file is wrong, or the server is full.
  Transcription(ServedModel& model, std::string file, TranscriptionRequest request, Wake wake,
                Clock::time_point received = Clock::now());
  ~Transcription();
  Transcription(const Transcription&) = delete;
  Transcription& operator=(const Transcription&) = delete;

  // The segments that follow those it gave before. Decoding the next windows may take a second.
  std::vector<Segment> poll();
  bool finished() const { return is_all_read_ && windows_.empty(); }

  double seconds() const { return recording_->seconds(); }
  double seconds_done() const;
  // A code such as "en". Unless the request names one, it is empty until the model has named that of some speech.
  const std::string& language() const { return language_; }
  // Whether a window's text ended for want of tokens.
  bool was_cut_short() const { return was_cut_short_; }
  int prompt_tokens() const { return totals_.prompt_tokens; }
  int generated_tokens() const { return totals_.generated_tokens; }
  int64_t seed() const { return seed_; }
  std::string fingerprint() const { return model_.fingerprint(placement_.engine(), request_.adapter.get()); }

 private:
  struct Window;

  void check_request();
  void write_whisper_prompt();
  void start_windows();
  void cut_next_window();
  void start(Window& window, int slot);
  Request whisper_request(Window& window);
  void receive(const Mailbox::Arrival& arrival);
  void learn_language(Window& window, TokenId token);
  void conclude(std::list<Window>::iterator window, bool ran_out);
  std::string code_of(std::optional<TokenId> language) const;
  void split(std::list<Window>::iterator window);
  size_t bytes_needed() const;

  ServedModel& model_;
  const SpeechSettings& settings_;
  TranscriptionRequest request_;
  int64_t seed_;
  std::vector<TokenId> prompt_;           // Whisper's.
  std::optional<SpeechPrompt> prompted_;  // Any other model's.
  std::string language_;

  std::unique_ptr<Recording> recording_;
  std::vector<float> uncut_;  // Samples that are read and in no window yet.
  int64_t first_uncut_ = 0;
  bool is_all_read_ = false;

  std::list<Window> windows_;  // In order, from the first whose segments have not been given.
  std::vector<int> free_slots_;
  bool is_detecting_ = false;  // No other window starts until this one has its language.
  bool was_cut_short_ = false;
  int64_t samples_done_ = 0;
  FinishedChoice totals_;

  MemoryLease held_;
  Placement placement_;
  Mailbox mailbox_;
};

}  // namespace quire
