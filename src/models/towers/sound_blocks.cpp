#include "models/towers/sound_blocks.h"

#include <cmath>

#include "base/checked.h"
#include "base/sound_patch.h"
#include "checkpoint/encodings/quantize.h"
#include "checkpoint/tensors/host_tensor.h"

namespace quire {
namespace {

constexpr int kSide = SoundPatch::kTaps;
constexpr int kPlaces = kSide * kSide;
constexpr int kMostBands = 512;
constexpr int kMostChannels = 4096;

// A convolution is a matrix product at each of its places, and all of them share one matrix. Places in a window are in
// the order [band][time].
class Subsampler {
 public:
  Subsampler(Builder& builder, const Subsampling& stem)
      : b_(builder), stem_(stem), patch_{static_cast<int>(stem.layers.size()), stem.bands} {
    if (stem.bands > kMostBands || stem.bands % (1 << patch_.depth) != 0) {
      fail(ErrorKind::unsupported, "the tower has {} mel bands, but Quire takes multiples of {} up to {}", stem.bands,
           1 << patch_.depth, kMostBands);
    }
    for (int inputs = 1; const auto& [scope, channels] : stem.layers) {
      if (channels > kMostChannels) fail("a convolution has {} channels; the limit is {}", channels, kMostChannels);
      const WeightVector stored = scope.vector("weight", channels * inputs * kPlaces);
      std::vector<float> numbers = by_place(stored, inputs);
      const WeightVector bias = stem.has_bias ? scope.vector("bias", channels) : WeightVector{};
      products_.push_back(
          products_.empty() ? Linear{.weights = {matrix_of(stored.name, kPlaces * channels, for_window(numbers, bias))}}
                            : Linear{.weights = {matrix_of(stored.name, channels, std::move(numbers))}, .bias = bias});
      inputs = channels;
    }
    fed_ = b_.record(Feed{}, patch_.width());
  }

  Value run() const {
    std::vector<Value> bands;
    if (patch_.depth == 2) {
      for (int band = 0; band < stem_.bands / 4; ++band) bands.push_back(second(band, 0));
    } else {
      const Value flags = pick({patch_.flag(1), patch_.flag(3), patch_.flag(5)});
      std::optional<Value> below;
      for (int band = 0; band < stem_.bands / 8; ++band) {
        const Value middle = strip(2 * band, flags);
        const Value above = strip(2 * band + 1, flags);
        bands.push_back(multiply(2, join(std::vector{below ? *below : scaled(middle, 0), middle, above})));
        below = above;
      }
    }
    return stem_.finish(patch_.depth - 1, join(bands), static_cast<int>(bands.size()));
  }

 private:
  // The first layer's input at one place: its features, and its flag, which carries the bias.
  static constexpr int kPlaceInputs = kPlaces + 1;
  static constexpr int kWindowInputs = 96;
  static_assert(kWindowInputs >= kPlaces * kPlaceInputs);

  // A CPU has faster products for bfloat16, and the published weights lose nothing by it.
  TensorPtr matrix_of(const std::string& name, int rows, std::vector<float> numbers) const {
    const TensorPtr exact = host_tensor(name, rows, std::move(numbers));
    return b_.numerics().dtype == DType::bf16 ? quantize(exact, dense_encoding(DType::bf16)) : exact;
  }

  // From [output][input][place] to [output][place][input].
  std::vector<float> by_place(const WeightVector& stored, int inputs) const {
    std::vector<float> numbers;
    for (size_t first = 0; first < stored.size(); first += size_t{kPlaces} * inputs) {
      for (int place = 0; place < kPlaces; ++place) {
        const int own = stem_.is_time_first ? place % kSide * kSide + place / kSide : place;
        for (size_t input = 0; std::cmp_less(input, inputs); ++input)
          numbers.push_back(stored[first + input * kPlaces + own]);
      }
    }
    return numbers;
  }

  // The first layer at all the places of a window of the second.
  static std::vector<float> for_window(const std::vector<float>& kernels, const WeightVector& bias) {
    const size_t channels = kernels.size() / kPlaces;
    std::vector<float> numbers(kPlaces * channels * kWindowInputs);
    for (size_t row = 0; row < kPlaces * channels; ++row) {
      float* own = &numbers[row * kWindowInputs + row / channels * kPlaceInputs];
      std::copy_n(&kernels[row % channels * kPlaces], kPlaces, own);
      if (!bias.empty()) own[kPlaces] = bias[row % channels];
    }
    return numbers;
  }

  Value pick(std::vector<int32_t> columns) const {
    const auto width = static_cast<int>(columns.size());
    return b_.record(Shuffle{.columns = std::move(columns), .left = fed_.id}, width);
  }

  Value multiply(size_t layer, Value x) const {
    Linear op = products_[layer];
    op.in = x.id;
    const auto outputs = static_cast<int>(op.weights.front()->rows());
    return b_.record(std::move(op), outputs);
  }

  // The second convolution at one of its bands, and at one of its times around the token.
  Value second(int band, int time) const {
    std::vector<int32_t> columns;
    for (int place = 0; place < kPlaces; ++place) {
      const int first_band = 2 * band - 1 + place / kSide;
      const int first_time = 2 * time + place % kSide;
      for (int tap = 0; tap < kPlaces; ++tap) {
        const int mel = 2 * first_band - 1 + tap / kSide;
        columns.push_back(mel < 0 ? patch_.zero() : patch_.feature(first_time, tap % kSide, mel));
      }
      columns.push_back(first_band < 0 ? patch_.zero() : patch_.flag(first_time));
    }
    columns.resize(kWindowInputs, patch_.zero());
    return multiply(1, stem_.finish(0, multiply(0, pick(std::move(columns))), kPlaces));
  }

  // The second layer at one band and three times. Each of those is padding where the middle of its window is.
  Value strip(int band, Value flags) const {
    const std::vector<Value> times = {second(band, 0), second(band, 1), second(band, 2)};
    return gated(Activation::none, flags, stem_.finish(1, join(times), kSide));
  }

  Builder& b_;
  const Subsampling& stem_;
  SoundPatch patch_;
  std::vector<Linear> products_;
  Value fed_;
};

}  // namespace

void take_sound(Tower& tower, int tokens, int period) {
  tower.modalities = {Modality::audio};
  tower.max_tokens = tokens;
  tower.place_patch = [period](const PatchGrid& /*grid*/, PatchPlace place) {
    place.positions[0] = place.positions[2] % period;
  };
}

std::vector<float> sinusoids(int positions, int width) {
  if (width % 2 != 0 || width < 4) fail("a tower for sound needs an even width of at least 4, not {}", width);
  const int half = width / 2;
  std::vector<float> numbers(checked_mul(positions, width, "the size of the tower's positions"));
  for (int i = 0; i < half; ++i) {
    const double frequency = std::pow(10000.0, -static_cast<double>(i) / (half - 1));
    for (int position = 0; position < positions; ++position) {
      numbers[position * width + i] = static_cast<float>(std::sin(position * frequency));
      numbers[position * width + half + i] = static_cast<float>(std::cos(position * frequency));
    }
  }
  return numbers;
}

Value subsample(Builder& builder, const Subsampling& stem) { return Subsampler(builder, stem).run(); }

}  // namespace quire
