#include "serving/speech/transcription.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "media/audio/log_mel.h"
#include "media/audio/pauses.h"
#include "models/families/encoders/whisper.h"
#include "serving/input/request_error.h"
#include "serving/speech/whisper_rules.h"

namespace quire {
namespace {

constexpr size_t kMostOpenWindows = 32;
constexpr size_t kWindowBytes = size_t{6} << 20;  // Its samples and its features.
constexpr size_t kSegmentBytes = 2048;            // As a reply holds it.
constexpr size_t kShortestSplit = size_t{10} * kSpeechSampleRate;
constexpr int kLeastTextTokens = 8;
constexpr int kMostTextTokens = 512;  // Of a window, where the context does not bound it.
constexpr std::string_view kWithoutSpaces[] = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"};

// These are the thresholds of OpenAI's own decoder.
constexpr double kLikelySilence = 0.6;
constexpr double kUnsureLogprob = -1;
constexpr double kRepetitiveRatio = 2.4;
constexpr float kTemperatureStep = 0.2F;
constexpr int kRetries = 5;

double seconds_of(int64_t samples) { return static_cast<double>(samples) / kSpeechSampleRate; }

int slots_for(ServedModel& model) {
  const size_t affordable = model.admission().memory().limit() / 8 / kWindowBytes;
  return std::min(static_cast<int>(std::clamp<size_t>(affordable, 1, kMostOpenWindows)), model.info().max_num_seqs);
}

}  // namespace

struct Transcription::Window {
  int64_t first_sample = 0;
  std::vector<float> samples;
  std::optional<TokenId> language;
  int retries = 0;
  int room = 0;  // For the reply's tokens.

  int slot = -1;  // While it runs.
  std::shared_ptr<WhisperRules> rules;
  std::vector<ScoredToken> reply;
  std::optional<std::vector<Segment>> segments;  // Once it is done.
  std::string named_language;                    // Likewise, where each window's reply names its own.

  float temperature(const TranscriptionRequest& request) const {
    return request.sampling.temperature + kTemperatureStep * static_cast<float>(retries);
  }
};

Transcription::Transcription(ServedModel& model, std::string file, TranscriptionRequest request, Wake wake,
                             Clock::time_point received)
    : model_(model),
      settings_(model.speech()),
      request_(std::move(request)),
      // Even a window that is tried again at a higher temperature then gives the same text each time.
      seed_(request_.seed.value_or(request_.sampling.temperature > 0 ? model.seeds().draw() : 0)),
      free_slots_(slots_for(model)),
      totals_{.reason = "abort", .received = received},
      held_(model.admission().memory()),
      placement_(model.engines().dispatcher().place({.engine = request_.engine})),
      mailbox_(model.engines()[placement_.engine()], slots_for(model), false, std::move(wake)) {
  std::iota(free_slots_.begin(), free_slots_.end(), 0);
  check_request();
  recording_ = with_reason("the audio cannot be read", [&] {
    return open_recording(std::move(file), kSpeechSampleRate, kMaxAudioSeconds,
                          [&](size_t bytes) { held_.admit(bytes); });
  });
  held_.admit(recording_->bytes_held() + kWindowBytes);
  model_.admission().admit(placement_.engine(), 1, 0);
}

Transcription::~Transcription() {
  model_.admission().release(1, 0);
  if (finished()) totals_.reason = was_cut_short_ ? "length" : "stop";
  totals_.last_update = Clock::now();
  model_.engines().observer(placement_.engine()).choice_finished(totals_);
  if (request_.tracer) request_.tracer({request_.id}, totals_);
}

void Transcription::check_request() {
  if (settings_.model == SpeechModel::whisper) return write_whisper_prompt();
  if (request_.translate)
    fail("{} only transcribes; translating takes a model such as openai/whisper-small", model_.name());
  language_ = prompted_.emplace(model_, request_.language, request_.prompt).language();
  totals_.max_tokens = kMostTextTokens;
}

void Transcription::write_whisper_prompt() {
  language_ = request_.language.empty() ? settings_.default_language : settings_.language_code(request_.language);
  if (settings_.languages.empty() && (language_.empty() || request_.translate)) {
    fail("{} knows English alone; use a multilingual model", model_.name());
  }
  if (language_.empty() && !request_.language.empty()) {
    reject("language", "is '{:.20}', and must be one of the codes {}", request_.language,
           fmt::join(std::views::keys(settings_.languages), ", "));
  }
  if (const size_t first = request_.prompt.find_first_not_of(" \t\r\n"); first != std::string::npos) {
    const std::string text = " " + request_.prompt.substr(first);
    const ByteRange whole{0, text.size()};
    prompt_ = model_.text().tokenizer("prompt")->encode(text, false, {&whole, 1});
    // A timestamp's spelling is no special token's, and so is not kept as text.
    if (std::ranges::max(prompt_) >= settings_.end) reject("prompt", "holds one of Whisper's timestamp tokens");
    if (const int most = model_.info().max_model_len / 2 - 1; std::ssize(prompt_) > most) {
      reject("prompt", "has {} tokens, and the limit is {}", prompt_.size(), most);
    }
    prompt_.insert(prompt_.begin(), settings_.start_of_prompt);
  }
  prompt_.push_back(settings_.start);
  totals_.max_tokens = model_.info().max_model_len - static_cast<int>(prompt_.size());
  if (totals_.max_tokens < kLeastTextTokens) fail("--max-model-len leaves no room for a window's text");
}

double Transcription::seconds_done() const { return std::min(seconds_of(samples_done_), seconds()); }

size_t Transcription::bytes_needed() const {
  const auto segments = static_cast<size_t>(seconds_done());
  const auto open = std::ranges::count_if(windows_, [](const Window& window) { return !window.segments; });
  return recording_->bytes_held() + static_cast<size_t>(open) * kWindowBytes + segments * kSegmentBytes;
}

std::vector<Segment> Transcription::poll() {
  try {
    std::vector<Mailbox::Arrival> arrivals;
    mailbox_.take(arrivals);
    for (const Mailbox::Arrival& arrival : arrivals) receive(arrival);
    start_windows();
    held_.resize(bytes_needed());
  } catch (...) {
    totals_.reason = "error";
    throw;
  }
  std::vector<Segment> segments;
  for (; !windows_.empty() && windows_.front().segments; windows_.pop_front()) {
    std::ranges::move(*windows_.front().segments, std::back_inserter(segments));
    if (language_.empty()) language_ = windows_.front().named_language;
  }
  return segments;
}

void Transcription::start_windows() {
  while (!free_slots_.empty() && !is_detecting_) {
    const auto waiting =
        std::ranges::find_if(windows_, [](const Window& window) { return window.slot < 0 && !window.segments; });
    if (waiting == windows_.end()) {
      if (is_all_read_) return;
      cut_next_window();
    } else if (end_of_sound(waiting->samples) == 0) {  // The model would make words up.
      samples_done_ += std::ssize(waiting->samples);
      *waiting = {.segments = std::vector<Segment>()};
    } else {
      start(*waiting, free_slots_.back());
      free_slots_.pop_back();
    }
  }
}

// It reads a little past the longest window, to know whether the recording goes on and how loudly.
void Transcription::cut_next_window() {
  const size_t longest = static_cast<size_t>(settings_.frames) * kMelHop;
  recording_->read(longest + kSpeechSampleRate / 2 - uncut_.size(), uncut_);
  is_all_read_ = uncut_.size() <= longest;
  const auto cut = static_cast<ptrdiff_t>(is_all_read_ ? uncut_.size() : find_pause(uncut_, longest * 3 / 4, longest));
  Window& window = windows_.emplace_back();
  window.first_sample = std::exchange(first_uncut_, first_uncut_ + cut);
  window.samples.assign(uncut_.begin(), uncut_.begin() + cut);
  uncut_.erase(uncut_.begin(), uncut_.begin() + cut);
  if (settings_.languages.contains(language_)) window.language = settings_.languages.at(language_);
}

Request Transcription::whisper_request(Window& window) {
  const WhisperRules::Options options{.language = window.language,
                                      .translate = request_.translate,
                                      .timestamps = request_.timestamps,
                                      .sound_samples = static_cast<int>(end_of_sound(window.samples))};
  window.rules = std::make_shared<WhisperRules>(settings_, options);
  is_detecting_ = !window.language && !settings_.languages.empty();
  Request request{.prompt = prompt_, .constraint = window.rules};
  request.source = whisper_source(log_mel(window.samples, settings_.frames, settings_.bands), settings_.bands);
  totals_.prompt_tokens += settings_.frames / 2;
  return request;
}

void Transcription::start(Window& window, int slot) {
  Request request = prompted_ ? prompted_->request_for(window.samples) : whisper_request(window);
  const auto prompt_tokens = static_cast<int>(request.prompt.size());
  window.slot = slot;
  window.reply.clear();
  window.room = std::min(totals_.max_tokens, model_.info().max_model_len - prompt_tokens);
  if (window.room < kLeastTextTokens) {
    fail("a window's prompt has {} tokens, and the context of {} leaves no room for its text", prompt_tokens,
         model_.info().max_model_len);
  }

  request.priority = request_.priority;
  request.cache_salt = request_.cache_salt;
  request.adapter = request_.adapter;
  SamplingParams& sampling = request.sampling = request_.sampling;
  sampling.temperature = window.temperature(request_);
  sampling.seed = static_cast<uint64_t>(seed_);
  sampling.choice = static_cast<uint32_t>(window.first_sample / kMelHop + window.retries);
  const auto opening = prompted_ ? 0 : static_cast<int>(window.rules->opening_size());
  sampling.max_tokens = opening + std::min(request_.max_tokens.value_or(INT32_MAX), window.room - opening);
  sampling.stop_tokens = prompted_ ? model_.defaults().end_tokens : std::vector{settings_.end};
  sampling.logprobs = 0;
  mailbox_.submit(slot, std::move(request));
  totals_.prompt_tokens += prompt_tokens;
}

void Transcription::receive(const Mailbox::Arrival& arrival) {
  const Update& update = arrival.update;
  if (update.error) throw Error(*update.error);
  if (update.finish == FinishReason::cancelled) fail(ErrorKind::exhausted, "the engine has stopped");
  const auto window = std::ranges::find(windows_, arrival.slot, &Window::slot);
  for (const ScoredToken& token : update.tokens) {
    if (totals_.generated_tokens++ == 0) totals_.stats = update.stats;
    if (!window->language && !settings_.languages.empty()) learn_language(*window, token.token);
    window->reply.push_back(token);
  }
  if (!update.finish) return;
  free_slots_.push_back(std::exchange(window->slot, -1));
  conclude(window, update.finish == FinishReason::length);
}

// The first window that has speech decides for all that follow, so music at the start does not.
void Transcription::learn_language(Window& window, TokenId token) {
  window.language = token;
  is_detecting_ = false;
  if (window.rules->no_speech_probability() > kLikelySilence) return;
  language_ = code_of(token);
}

void Transcription::conclude(std::list<Window>::iterator window, bool ran_out) {
  const Tokenizer& tokenizer = *model_.text().tokenizer({});
  const SpeechPrompt::Words words = prompted_
                                        ? prompted_->read(window->reply)
                                        : SpeechPrompt::Words{code_of(window->language), window->rules->opening_size()};
  const auto scored = std::span(window->reply).subspan(words.first_token);
  WindowSummary summary{.start = seconds_of(window->first_sample),
                        .end = seconds_of(window->first_sample + std::ssize(window->samples)),
                        .temperature = window->temperature(request_),
                        .no_speech_probability = prompted_ ? 0 : window->rules->no_speech_probability()};
  std::vector<TokenId> tokens;
  std::string text;
  for (const ScoredToken& token : scored) {
    summary.mean_logprob += token.logprob / static_cast<double>(scored.size());
    if (!ran_out && &token == &scored.back()) break;  // It is the end of the text.
    tokens.push_back(token.token);
    if (prompted_ || token.token < settings_.end) text += tokenizer.bytes(token.token);
  }
  summary.compression_ratio = compression_ratio(text);

  // The model has fallen into a loop, or the speech needs more tokens than a window has. Halves cure both.
  const bool overflows = ran_out && std::ssize(window->reply) == window->room;
  if (summary.no_speech_probability > kLikelySilence && summary.mean_logprob < kUnsureLogprob) {
    tokens.clear();
  } else if ((overflows || summary.compression_ratio > kRepetitiveRatio) && window->samples.size() > kShortestSplit) {
    return split(window);
  } else if (overflows && request_.sampling.temperature == 0 && window->retries < kRetries) {
    ++window->retries;
    return;
  }
  was_cut_short_ = was_cut_short_ || (ran_out && !tokens.empty());
  samples_done_ += std::ssize(window->samples);
  std::vector<Segment> segments = split_segments(tokens, summary, settings_, tokenizer);
  // The model takes each window for a recording's start, and so may leave out the space that parts it from the last.
  const bool writes_spaces = request_.translate || std::ranges::count(kWithoutSpaces, words.language) == 0;
  if (!segments.empty() && !segments.front().text.starts_with(' ') && writes_spaces) {
    segments.front().text.insert(0, " ");
  }
  *window = {.segments = std::move(segments), .named_language = prompted_ ? words.language : ""};
}

std::string Transcription::code_of(std::optional<TokenId> language) const {
  const auto found =
      std::ranges::find_if(settings_.languages, [&](const auto& entry) { return entry.second == language; });
  return found == settings_.languages.end() ? "" : found->first;
}

void Transcription::split(std::list<Window>::iterator window) {
  std::vector<float>& samples = window->samples;
  const size_t cut = find_pause(samples, samples.size() / 3, samples.size() * 2 / 3);
  windows_.insert(std::next(window), {.first_sample = window->first_sample + static_cast<int64_t>(cut),
                                      .samples = {samples.begin() + static_cast<ptrdiff_t>(cut), samples.end()},
                                      .language = window->language});
  samples.resize(cut);
}

}  // namespace quire
