#include "models/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/json.h"
#include "models/blocks/settings.h"

namespace quire {
namespace {

constexpr std::string_view kTrainedLength = "original_max_position_embeddings";
constexpr std::string_view kGrowth = "llama_4_scaling_beta";

float positive(const Config& config, std::string_view key, std::optional<double> otherwise = {}) {
  const double value = config.number(key, otherwise);
  if (value <= 0) fail("{}: {} is {}, but must be positive", config.origin(), key, value);
  return static_cast<float>(value);
}

// Slows long wavelengths by the factor, keeps short ones, and blends those between.
void scale_for_llama3(const Config& parameters, float trained_length, std::vector<float>& frequencies) {
  const float factor = positive(parameters, "factor");
  const float low = positive(parameters, "low_freq_factor");
  const float high = positive(parameters, "high_freq_factor");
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

Config parameters_of(const Config& config) {
  const Config all = config.child("rope_parameters");
  return all.has("full_attention") ? all.child("full_attention") : all;
}

// Early Phi-3 configs call LongRoPE by two other names. M-RoPE gives text one position on all its axes.
std::string type_of(const Config& parameters) {
  const std::string type = parameters.text("rope_type", "default");
  if (type == "su" || (type == "yarn" && parameters.has("long_factor"))) return "longrope";
  return type == "mrope" ? "default" : type;
}

double trained_length(const Config& config, const Config& parameters) {
  if (parameters.has(kTrainedLength)) return positive(parameters, kTrainedLength);
  return positive(config, config.has(kTrainedLength) ? kTrainedLength : "max_position_embeddings");
}

double stretch_of(const Config& config, const Config& parameters) {
  if (parameters.has("factor")) return positive(parameters, "factor");
  return config.size("max_position_embeddings") / trained_length(config, parameters);
}

double yarn_magnitude(double stretch, double weight) { return stretch <= 1 ? 1 : 0.1 * weight * std::log(stretch) + 1; }

// Slows the frequencies that turn less than `beta_slow` times in the trained length, keeps those that turn more than
// `beta_fast` times, and blends those between.
void scale_for_yarn(const Config& config, const Config& parameters, double theta, Rotations& op) {
  const double stretch = stretch_of(config, parameters);
  const auto size = static_cast<double>(2 * op.frequencies.size());
  const auto index_of = [&](double turns) {
    return size * std::log(trained_length(config, parameters) / (2 * std::numbers::pi * turns)) / (2 * std::log(theta));
  };
  double low = index_of(positive(parameters, "beta_fast", 32));
  double high = index_of(positive(parameters, "beta_slow", 1));
  if (parameters.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, size - 1);
  for (size_t i = 0; i < op.frequencies.size(); ++i) {
    const double blend = std::clamp((static_cast<double>(i) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    op.frequencies[i] *= static_cast<float>(blend / stretch + 1 - blend);
  }
  const double own = parameters.number("mscale", 0);
  const double all = parameters.number("mscale_all_dim", 0);
  op.scale = real(
      parameters, "attention_factor",
      own != 0 && all != 0 ? yarn_magnitude(stretch, own) / yarn_magnitude(stretch, all) : yarn_magnitude(stretch, 1));
}

void scale_for_longrope(const Config& config, const Config& parameters, int length, Rotations& op) {
  const double trained = trained_length(config, parameters);
  const double stretch = stretch_of(config, parameters);
  divide(parameters, parameters.numbers(length > trained ? "long_factor" : "short_factor"), op.frequencies);
  op.scale =
      real(parameters, "attention_factor", stretch <= 1 ? 1 : std::sqrt(1 + std::log(stretch) / std::log(trained)));
}

double dynamic_theta(const Config& config, const Config& parameters, double theta, int size, int length) {
  const double stretch = positive(parameters, "factor");
  const double excess = std::max(0.0, static_cast<double>(length) / config.size("max_position_embeddings") - 1);
  return theta * std::pow(1 + stretch * excess, size / (size - 2.0));
}

// LongRoPE and dynamic NTK depend on a length. It is the explicit --max-model-len, so that no request changes them.
Value record_rope(Builder& builder, const Config& config, const Config& parameters, int head_size, double theta) {
  for (const char* key : {"short_mscale", "long_mscale", "alpha"}) require_setting(parameters, key, "null");
  for (const char* key : {"attn_factor", "extrapolation_factor"}) require_setting(parameters, key, "1");
  const std::string type = type_of(parameters);
  const double share = parameters.number("partial_rotary_factor", config.number("partial_rotary_factor", 1));
  const int size = share > 0 && share <= 1 ? static_cast<int>(head_size * share) : 0;
  if (size == 0 || size % 2 != 0) {
    fail("{}: a partial_rotary_factor of {} leaves RoPE no whole number of pairs in a head of {}", config.origin(),
         share, head_size);
  }
  const int length = builder.numerics().max_length.value_or(0);
  if (type == "dynamic") theta = dynamic_theta(config, parameters, theta, size, length);
  if (type == "ntk") theta *= positive(parameters, "factor");

  Rotations op{.frequencies = plain_frequencies(theta, type == "proportional" ? head_size : size)};
  if (type == "llama3") {
    scale_for_llama3(parameters, static_cast<float>(trained_length(config, parameters)), op.frequencies);
  } else if (type == "yarn") {
    scale_for_yarn(config, parameters, theta, op);
  } else if (type == "longrope") {
    scale_for_longrope(config, parameters, length, op);
  } else if (type == "linear" || type == "proportional") {
    const float factor = positive(parameters, "factor", type == "linear" ? std::nullopt : std::optional(1.0));
    for (float& frequency : op.frequencies) frequency /= factor;
    std::fill(op.frequencies.begin() + size / 2, op.frequencies.end(), 0.0F);
  } else if (type == "ntk") {
    require_setting(parameters, "mixed_b", "null");
    const auto divisor = static_cast<float>(std::pow(positive(parameters, "factor"), 2.0 / size));
    for (float& frequency : op.frequencies) frequency /= divisor;
  } else if (type == "divisors") {
    divide(parameters, parameters.numbers("divisors"), op.frequencies);
  } else if (type != "default" && type != "dynamic") {
    fail(ErrorKind::unsupported,
         "{}: rope_type is '{}'; Quire has default, linear, dynamic, ntk, llama3, yarn, longrope, proportional "
         "and mrope",
         config.origin(), type);
  }
  op.axes = builder.numerics().media.rope_axes;
  if (!op.axes.empty()) op.axes.resize(op.frequencies.size());
  const auto width = static_cast<int>(2 * op.frequencies.size());
  return builder.record(std::move(op), width, DType::f32);
}

}  // namespace

// Rounded to fp32 where transformers rounds: at a far position a frequency's last bit moves the angle visibly.
std::vector<float> plain_frequencies(double theta, int size) {
  std::vector<float> frequencies;
  for (int i = 0; i < size; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(size);
    frequencies.push_back(1.0F / static_cast<float>(std::pow(theta, exponent)));
  }
  return frequencies;
}

double rope_theta(const Config& config, double usual) {
  return positive(parameters_of(config), "rope_theta", config.number("rope_theta", usual));
}

Value rope(Builder& builder, const Config& config, int head_size, std::optional<double> theta) {
  require_setting(parameters_of(config), kGrowth, "null");
  return record_rope(builder, config, parameters_of(config), head_size, theta.value_or(rope_theta(config)));
}

Value rope_with(Builder& builder, const Config& config, const Json& parameters, int head_size) {
  const Config own(std::make_shared<Json>(parameters), config.origin());
  require_setting(own, kGrowth, "null");
  return record_rope(builder, config, own, head_size, positive(own, "rope_theta", 10000));
}

GrowingRope growing_rope(Builder& builder, const Config& config, int head_size) {
  const Config parameters = parameters_of(config);
  GrowingRope result{record_rope(builder, config, parameters, head_size, rope_theta(config)), {}};
  if (parameters.number(kGrowth, 0) != 0) result.growth = {real(parameters, kGrowth), parameters.size(kTrainedLength)};
  return result;
}

Value sliding_rope(Builder& builder, const Config& config, int head_size, double theta) {
  const Config parameters = config.child("rope_parameters").child("sliding_attention");
  require_setting(parameters, kGrowth, "null");
  return record_rope(builder, config, parameters, head_size, positive(parameters, "rope_theta", theta));
}

double yarn_score_factor(const Config& config) {
  const Config parameters = parameters_of(config);
  if (type_of(parameters) != "yarn") return 1;
  return std::pow(yarn_magnitude(stretch_of(config, parameters), parameters.number("mscale_all_dim", 0)), 2);
}

ContextLengths context_lengths(const Config& config, int positions) {
  const Config parameters = parameters_of(config);
  const std::string type = type_of(parameters);
  const auto at_least_positions = [&](double length) {
    return static_cast<int>(std::clamp<double>(length, positions, INT32_MAX));
  };
  if (type == "longrope")
    return {static_cast<int>(std::min<double>(trained_length(config, parameters), positions)), positions};
  if (type == "dynamic" || type == "linear")
    return {positions, at_least_positions(positions * double{positive(parameters, "factor")})};
  if (type == "yarn")
    positions = at_least_positions(trained_length(config, parameters) * stretch_of(config, parameters));
  return {positions, positions};
}

}  // namespace quire
