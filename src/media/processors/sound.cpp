// The processors of sound. Each lays out features as its tower's first convolutions read them.

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/json.h"
#include "base/sound_patch.h"
#include "media/audio/log_mel.h"
#include "media/audio/recording.h"
#include "media/limits.h"
#include "media/processors/families.h"
#include "media/processors/patches.h"

namespace quire {
namespace {

constexpr int kMostBands = 512;
constexpr std::string_view kWhisperFeatures =
    R"({"sampling_rate": 16000, "hop_length": 160, "n_fft": 400, "dither": 0})";
constexpr std::string_view kGemmaFeatures =
    R"({"sampling_rate": 16000, "hop_length": 160, "frame_length": 320, "fft_length": 512, "dither": 0,
        "hop_length_ms": 10, "frame_length_ms": 20, "fft_overdrive": false, "min_frequency": 0, "max_frequency": 8000,
        "preemphasis": 0, "input_scale_factor": 1, "mel_floor": 0.001, "per_bin_mean": null, "per_bin_stddev": null})";

void require_features(const Config& extractor, std::string_view usual) {
  const Json settings = parse_json(usual, "the usual features");
  for (const auto& [key, value] : settings.items()) {
    if (const Json* own = find_member(extractor.json(), key); own != nullptr && *own != value) {
      fail(ErrorKind::unsupported, "the model's features have {} = {:.40}, but Quire computes them only with {}", key,
           dump_json(*own), dump_json(value));
    }
  }
}

// It is decoded again for its samples, so that nothing is held for a prompt that is only counted or is refused.
Sound sound_in(std::string_view file) {
  const auto open = [file] { return open_recording(std::string(file), kSpeechSampleRate, kMaxSoundSeconds); };
  const int64_t size = std::max<int64_t>(std::llround(open()->seconds() * kSpeechSampleRate), 1);
  return {size, [=] {
            std::vector<float> samples;
            open()->read(static_cast<size_t>(size), samples);
            samples.resize(static_cast<size_t>(size));
            return samples;
          }};
}

// Features that Quire lacks refuse a sound, and leave the model its images.
MediumProcessor sound_processor(const ProcessorSettings& settings, std::string_view features, const std::string& filler,
                                std::string spelling, const std::function<MediumPlan(const Sound&)>& plan) {
  const auto plan_sound = [plan, features, extractor = settings.audio](const Sound& sound) {
    require_features(extractor, features);
    MediumPlan planned = plan(sound);
    // The samples, perhaps twice, and the features.
    planned.working_bytes = 3 * static_cast<size_t>(sound.size) * sizeof(float);
    return planned;
  };
  return {.modality = Modality::audio,
          .token = filler,
          .spelling = std::move(spelling),
          .filler = filler,
          .plan =
              [plan_sound](std::string_view file) {
                MediumPlan planned = plan_sound(sound_in(file));
                planned.working_bytes += file.size();
                return planned;
              },
          .plan_sound = plan_sound};
}

PatchGrid frames_of(int patches, int most_in_frame) {
  const int width = std::min(patches, most_in_frame);
  return {ceil_div(patches, width), 1, width, round_up(patches, width) - patches};
}

// Writes the patches of `tokens` over `features`, which zeros follow up to `frames`. Returns their end.
float* write_patches(const SoundPatch& patch, std::span<const float> features, int frames, int tokens, float* rows) {
  const auto given = static_cast<int>(features.size() / patch.bands);
  for (int token = 0; token < tokens; ++token, rows += patch.width()) {
    std::fill_n(rows, patch.width(), 0.0F);
    for (int time = 0; time < patch.times(); ++time) {
      const int middle = (token << patch.depth) + 2 * time - (patch.times() - 1);
      if (middle < 0 || middle >= frames) continue;
      rows[patch.flag(time)] = 1;
      for (int frame = std::max(middle - 1, 0); frame < std::min(middle + 2, given); ++frame) {
        std::copy_n(&features[static_cast<size_t>(frame) * patch.bands], patch.bands,
                    rows + patch.feature(time, frame - middle + 1, 0));
      }
    }
  }
  return rows;
}

MediumPlan plan_gemma_features(const Sound& sound, int bands, const std::string& text) {
  constexpr int kSeconds = 30;
  if (sound.size > int64_t{kSeconds} * kSpeechSampleRate) {
    fail("it lasts {:.2f} seconds, and this model hears at most {} at a time; send it in parts",
         static_cast<double>(sound.size) / kSpeechSampleRate, kSeconds);
  }
  const SoundPatch patch{2, bands};
  const int frames = gemma_mel_frames(sound.size);
  if (frames == 0) fail("it lasts a hundredth of a second or less, which is too short to hear");
  const int tokens = ceil_div(frames, 1 << patch.depth);
  return {
      .layout = {.text = text, .run_tokens = tokens},
      .grid = frames_of(tokens, kGemmaSoundTokens),
      .row_width = patch.width(),
      .fill = [=](float* rows) { write_patches(patch, gemma_log_mel(sound.samples(), bands), frames, tokens, rows); }};
}

MediumPlan plan_gemma_samples(const Sound& sound, int token_samples, const std::string& text) {
  const auto tokens = static_cast<int>(ceil_div<int64_t>(sound.size, token_samples));
  return {.layout = {.text = text, .run_tokens = tokens},
          .grid = frames_of(tokens, kGemmaSoundTokens),
          .row_width = token_samples,
          .fill = [=](float* rows) {
            std::fill(std::ranges::copy(sound.samples(), rows).out, rows + int64_t{tokens} * token_samples, 0.0F);
          }};
}

}  // namespace

MediumProcessor gemma4_sound_processor(const ProcessorSettings& settings, bool is_unified, const std::string& opening,
                                       const std::string& filler, const std::string& closing) {
  const std::string text = opening + filler + closing;
  const Config tower = settings.model.child("audio_config");
  const std::vector<int64_t> channels = tower.integers("subsampling_conv_channels");
  const auto bands = static_cast<int>(std::clamp<int64_t>(channels.empty() ? 128 : channels.front(), 1, kMostBands));
  const int token_samples = tower.size("audio_embed_dim", 640);
  return sound_processor(settings, kGemmaFeatures, filler, filler, [=](const Sound& sound) {
    return is_unified ? plan_gemma_samples(sound, token_samples, text) : plan_gemma_features(sound, bands, text);
  });
}

std::vector<MediumProcessor> qwen3_asr_processors(const ProcessorSettings& settings, const Tokenizer& /*tokenizer*/) {
  constexpr int64_t kLeastSamples = kSpeechSampleRate / 2;
  const Config tower = settings.model.child("audio_config");
  const SoundPatch patch{3, small_size(tower, "num_mel_bins", 128, kMostBands)};
  const int frame_tokens = std::max(tower.size("n_window_infer", 800) / kQwenChunkFrames, 1) * kQwenChunkTokens;
  const auto plan = [=](const Sound& sound) {
    const int64_t size = std::max(sound.size, kLeastSamples);
    const auto frames = static_cast<int>(size / kMelHop);
    const auto tokens_of = [patch](int chunk_frames) { return ceil_div(chunk_frames, 1 << patch.depth); };
    const int tokens = frames / kQwenChunkFrames * kQwenChunkTokens + tokens_of(frames % kQwenChunkFrames);
    return MediumPlan{.layout = {.text = "<|audio_pad|>", .run_tokens = tokens},
                      .grid = frames_of(tokens, frame_tokens),
                      .row_width = patch.width(),
                      .fill = [=](float* rows) {
                        const std::vector<float> features = log_mel(sound.samples(), frames, patch.bands);
                        for (int first = 0; first < frames; first += kQwenChunkFrames) {
                          const int count = std::min(frames - first, kQwenChunkFrames);
                          const auto chunk = std::span(features).subspan(static_cast<size_t>(first) * patch.bands,
                                                                         static_cast<size_t>(count) * patch.bands);
                          rows = write_patches(patch, chunk, kQwenChunkFrames, tokens_of(count), rows);
                        }
                      }};
  };
  return {
      sound_processor(settings, kWhisperFeatures, "<|audio_pad|>", "<|audio_start|><|audio_pad|><|audio_end|>", plan)};
}

// Silence fills the last of its frames, which are Whisper's windows. A patch has the five frames of features around it.
std::vector<MediumProcessor> voxtral_processors(const ProcessorSettings& settings, const Tokenizer& /*tokenizer*/) {
  constexpr int kReach = 2;
  const Config tower = settings.model.child("audio_config");
  const int bands = small_size(tower, "num_mel_bins", 128, kMostBands);
  const int patches = small_size(tower, "max_source_positions", 1500, 15000);
  const int merged = std::max(tower.size("intermediate_size", 5120) / tower.size("hidden_size", 1280), 1);
  const auto plan = [=](const Sound& sound) {
    const int length = 2 * patches;
    const auto count = static_cast<int>(ceil_div<int64_t>(sound.size, int64_t{length} * kMelHop));
    return MediumPlan{.layout = {.text = "[AUDIO]", .run_tokens = count * patches / merged},
                      .grid = {count, 1, patches},
                      .row_width = (2 * kReach + 1) * bands,
                      .fill = [=](float* rows) {
                        const std::vector<float> features = log_mel(sound.samples(), count * length, bands);
                        for (int middle = 0; middle < count * length; middle += 2) {
                          for (int frame = middle - kReach; frame <= middle + kReach; ++frame) {
                            const bool is_inside = frame >= 0 && frame / length == middle / length;
                            rows = is_inside ? std::copy_n(&features[static_cast<size_t>(frame) * bands], bands, rows)
                                             : std::fill_n(rows, bands, 0.0F);
                          }
                        }
                      }};
  };
  return {sound_processor(settings, kWhisperFeatures, "[AUDIO]", "[BEGIN_AUDIO][AUDIO]", plan)};
}

}  // namespace quire
