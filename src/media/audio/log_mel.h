#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace quire {

inline constexpr int kSpeechSampleRate = 16000;
inline constexpr int kMelHop = 160;  // Samples from one frame to the next.

// Whisper's features, [frames][bands], as transformers' WhisperFeatureExtractor gives them. Silence follows the samples
// up to `frames`. They may also run on for less than a hop.
std::vector<float> log_mel(std::span<const float> samples, int frames, int bands);

// Gemma 4's, as Gemma4AudioFeatureExtractor gives them: a frame for each window that the samples fill.
int gemma_mel_frames(int64_t samples);
std::vector<float> gemma_log_mel(std::span<const float> samples, int bands);

}  // namespace quire
