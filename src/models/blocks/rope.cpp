#include "models/blocks/rope.h"

#include <cmath>
#include <numbers>

#include "base/error.h"

namespace quire {
namespace {

float positive(const Config& config, std::string_view key, std::optional<double> otherwise = {}) {
  const double value = config.number(key, otherwise);
  if (value <= 0) fail("{}: {} is {}, but must be positive", config.origin(), key, value);
  return static_cast<float>(value);
}

// Slows long wavelengths by the factor, keeps short ones, and blends those between.
void scale_for_llama3(const Config& parameters, std::vector<float>& frequencies) {
  const float factor = positive(parameters, "factor");
  const float low = positive(parameters, "low_freq_factor");
  const float high = positive(parameters, "high_freq_factor");
  const float trained_length = positive(parameters, "original_max_position_embeddings");
  for (float& frequency : frequencies) {
    const float turns = trained_length / (2 * std::numbers::pi_v<float> / frequency);
    if (turns <= low) {
      frequency /= factor;
    } else if (turns < high) {
      const float blend = (turns - low) / (high - low);
      frequency = (1 - blend) * frequency / factor + blend * frequency;
    }
  }
}

void divide(const Config& parameters, const std::vector<double>& divisors, std::vector<float>& frequencies) {
  if (divisors.size() != frequencies.size()) {
    fail("{}: RoPE has {} divisors for {} frequencies", parameters.origin(), divisors.size(), frequencies.size());
  }
  for (size_t i = 0; i < frequencies.size(); ++i) {
    if (divisors[i] <= 0) fail("{}: a RoPE divisor is {}, but must be positive", parameters.origin(), divisors[i]);
    frequencies[i] /= static_cast<float>(divisors[i]);
  }
}

}  // namespace

Value rope(Builder& builder, const Config& config, int head_size) {
  const Config parameters = config.child("rope_parameters");
  if (head_size % 2 != 0) fail("{}: the head size {} is odd, so RoPE cannot pair it", config.origin(), head_size);
  if (parameters.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1) {
    fail(ErrorKind::unsupported, "{}: Quire lacks a partial_rotary_factor other than 1", config.origin());
  }

  // Rounded to fp32 where transformers rounds: at a far position a frequency's last bit moves the angle visibly.
  const double theta = positive(parameters, "rope_theta", 10000);
  std::vector<float> frequencies;
  for (int i = 0; i < head_size; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_size);
    frequencies.push_back(1.0F / static_cast<float>(std::pow(theta, exponent)));
  }

  const std::string type = parameters.text("rope_type", "default");
  if (type == "llama3") {
    scale_for_llama3(parameters, frequencies);
  } else if (type == "linear") {
    divide(parameters, std::vector<double>(frequencies.size(), positive(parameters, "factor")), frequencies);
  } else if (type == "divisors") {
    divide(parameters, parameters.numbers("divisors"), frequencies);
  } else if (type != "default") {
    fail(ErrorKind::unsupported, "{}: rope_type is '{}'; Quire has default, linear and llama3", config.origin(), type);
  }
  return builder.record(Rotations{.frequencies = std::move(frequencies)}, head_size, DType::f32);
}

}  // namespace quire
