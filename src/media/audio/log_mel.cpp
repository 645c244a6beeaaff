#include "media/audio/log_mel.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <new>
#include <numbers>
#include <numeric>

#include "media/audio/libraries.h"

namespace quire {
namespace {

constexpr int kWhisperWindow = 400;
constexpr float kLeastPower = 1e-10F;
constexpr float kDecades = 8;  // How far below the loudest a value may lie.

constexpr int kGemmaWindow = 320;
constexpr int kGemmaFftSize = 512;
constexpr float kGemmaFloor = 1e-3F;

constexpr double kTopHertz = kSpeechSampleRate / 2.0;

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMels = 15;
double log_step() { return std::log(6.4) / 27; }
double hertz_of(double mels) {
  return kKneeHertz * (mels < kKneeMels ? mels / kKneeMels : std::exp(log_step() * (mels - kKneeMels)));
}

// Each gives the frequency at a share of the way up its scale.
double slaney_scale(double share) {
  return hertz_of(share * (kKneeMels + std::log(kTopHertz / kKneeHertz) / log_step()));
}
double htk_scale(double share) { return 700 * (std::pow(1 + kTopHertz / 700, share) - 1); }

struct Filter {
  int first_bin = 0;
  std::vector<float> weights;

  float operator()(const std::vector<float>& bins) const {
    return std::inner_product(weights.begin(), weights.end(), bins.begin() + first_bin, 0.0F);
  }
};

// Triangles of equal area or of equal height.
std::vector<Filter> mel_filters(int bands, int fft_size, double (*scale)(double), bool have_equal_areas) {
  std::vector<Filter> filters(bands);
  for (int band = 0; band < bands; ++band) {
    const double low = scale(band / (bands + 1.0));
    const double peak = scale((band + 1) / (bands + 1.0));
    const double high = scale((band + 2) / (bands + 1.0));
    Filter& filter = filters[band];
    for (int bin = 0; bin <= fft_size / 2; ++bin) {
      const double hertz = static_cast<double>(bin) * kSpeechSampleRate / fft_size;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (height <= 0) continue;
      if (filter.weights.empty()) filter.first_bin = bin;
      filter.weights.push_back(static_cast<float>(have_equal_areas ? height * 2 / (high - low) : height));
    }
  }
  return filters;
}

// Of pieces under a Hann window, which zeros follow up to the transform's size.
class PowerSpectrum {
 public:
  PowerSpectrum(int window, int size)
      : plan_(library<KissFft>().kiss_fftr_alloc(size, 0, nullptr, nullptr), std::free),
        piece_(size),
        spectrum_(size / 2 + 1),
        power_(spectrum_.size()) {
    if (!plan_) throw std::bad_alloc();
    for (int i = 0; i < window; ++i) {
      window_.push_back(static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / window)));
    }
  }

  // The result lasts until the next call.
  template <typename Sample>
  std::vector<float>& of(Sample sample) {
    for (int i = 0; i < std::ssize(window_); ++i) piece_[i] = sample(i) * window_[i];
    library<KissFft>().kiss_fftr(plan_.get(), piece_.data(), spectrum_.data());
    std::ranges::transform(spectrum_, power_.begin(), [](kiss_fft_cpx bin) { return bin.r * bin.r + bin.i * bin.i; });
    return power_;
  }

 private:
  std::unique_ptr<kiss_fftr_state, void (*)(void*)> plan_;
  std::vector<float> window_;
  std::vector<float> piece_;
  std::vector<kiss_fft_cpx> spectrum_;
  std::vector<float> power_;
};

}  // namespace

std::vector<float> log_mel(std::span<const float> samples, int frames, int bands) {
  PowerSpectrum spectrum(kWhisperWindow, kWhisperWindow);
  const std::vector<Filter> filters = mel_filters(bands, kWhisperWindow, slaney_scale, true);
  const int end = frames * kMelHop;
  const int last = (std::ssize(samples) / kMelHop == frames ? static_cast<int>(samples.size()) : end) - 1;

  std::vector<float> features(static_cast<size_t>(frames) * bands, std::log10(kLeastPower));
  auto out = features.begin();
  for (int first = -kWhisperWindow / 2; out != features.end() && first < std::ssize(samples); first += kMelHop) {
    const std::vector<float>& power = spectrum.of([&](int i) {
      const int at = last - std::abs(last - std::abs(first + i));  // Mirrored at both ends.
      return at < std::ssize(samples) ? samples[at] : 0;
    });
    for (const Filter& filter : filters) *out++ = std::log10(std::max(filter(power), kLeastPower));
  }
  const float floor = std::ranges::max(features) - kDecades;
  for (float& value : features) value = (std::max(value, floor) + 4) / 4;
  return features;
}

// A window also counts the sample after it.
int gemma_mel_frames(int64_t samples) {
  return samples <= kGemmaWindow / 2 ? 0 : static_cast<int>((samples - kGemmaWindow / 2 - 1) / kMelHop + 1);
}

std::vector<float> gemma_log_mel(std::span<const float> samples, int bands) {
  PowerSpectrum spectrum(kGemmaWindow, kGemmaFftSize);
  const std::vector<Filter> filters = mel_filters(bands, kGemmaFftSize, htk_scale, false);
  std::vector<float> features;
  for (int frame = 0; frame < gemma_mel_frames(std::ssize(samples)); ++frame) {
    const int first = frame * kMelHop - kGemmaWindow / 2;
    std::vector<float>& bins = spectrum.of([&](int i) { return first + i < 0 ? 0 : samples[first + i]; });
    for (float& bin : bins) bin = std::sqrt(bin);
    for (const Filter& filter : filters) features.push_back(std::log(filter(bins) + kGemmaFloor));
  }
  return features;
}

}  // namespace quire
