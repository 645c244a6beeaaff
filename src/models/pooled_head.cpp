#include "models/pooled_head.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

#include "base/error.h"
#include "base/sha256.h"
#include "checkpoint/config/model_config.h"
#include "checkpoint/safetensors/file.h"
#include "models/blocks/classifier.h"
#include "models/blocks/settings.h"
#include "models/pooling.h"

namespace quire {
namespace {

Activation activation_of_module(const Config& module) {
  constexpr std::pair<std::string_view, Activation> kClasses[] = {
      {".Identity", Activation::none}, {".Tanh", Activation::tanh}, {".ReLU", Activation::relu},
      {".GELU", Activation::gelu},     {".SiLU", Activation::silu}, {".Sigmoid", Activation::sigmoid}};
  const std::string name = module.text("activation_function", ".Tanh");
  for (const auto& [ending, activation] : kClasses) {
    if (name.ends_with(ending)) return activation;
  }
  fail(ErrorKind::unsupported, "{}: Quire lacks the activation {}", module.origin(), name);
}

double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::gelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::tanh:
      return std::tanh(x);
    case Activation::softplus:
      return std::log1p(std::exp(x));
    case Activation::relu_squared:
      return x < 0 ? 0 : x * x;
  }
  return x;
}

}  // namespace

PooledHead::PooledHead(Checkpoint& checkpoint, Task task, int width) : width_(width) {
  const SentenceSettings settings = sentence_settings(checkpoint, task);
  for (const std::filesystem::path& folder : settings.dense_modules) add_dense_module(folder);
  if (task == Task::classify && settings.pooling == Pooling::mean) add_classifier(checkpoint);
}

void PooledHead::add_dense_module(const std::filesystem::path& folder) {
  const Config module = read_config(folder / "config.json");
  require_setting(module, "use_residual", "false");
  for (const char* key : {"module_input_name", "module_output_name"}) {
    require_setting(module, key, R"("sentence_embedding")");
  }
  if (const int inputs = module.size("in_features"); inputs != width_) {
    fail("{}: in_features is {}, but the vector before it has {} numbers", module.origin(), inputs, width_);
  }
  const int outputs = module.size("out_features");
  TensorStore store = safetensors::read_folder(folder, false);
  const auto take = [&](const char* name, const Shape& shape) {
    const StoredTensor& stored = store.take(name);
    stored.expect_shape(shape);
    return stored.floats();
  };
  Layer layer{.weights = take("linear.weight", {outputs, width_}), .activation = activation_of_module(module)};
  layer.bias = module.flag("bias", true) ? take("linear.bias", {outputs}) : std::vector<float>(outputs);
  layers_.push_back(std::move(layer));
  width_ = outputs;
}

// ModernBERT's.
void PooledHead::add_classifier(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const auto matrix = [&](const char* name, int rows) {
    return decode_all(*checkpoint.matrix(name, rows, width_, MatrixRole::table));
  };
  const auto bias = [&](const char* name, const char* key) {
    return config.flag(key, false) ? checkpoint.vector(name, width_) : std::vector<float>(width_);
  };
  const int labels = label_count(config);
  layers_.push_back({matrix("head.dense.weight", width_), bias("head.dense.bias", "classifier_bias"),
                     activation_named(config, "classifier_activation", "gelu"),
                     checkpoint.vector("head.norm.weight", width_), bias("head.norm.bias", "norm_bias"),
                     real(config, "norm_eps", 1e-5)});
  layers_.push_back({matrix("classifier.weight", labels), checkpoint.vector("classifier.bias", labels)});
  width_ = labels;
}

std::vector<float> PooledHead::apply(std::vector<float> row) const {
  for (const Layer& layer : layers_) {
    std::vector<double> out(layer.bias.begin(), layer.bias.end());
    for (size_t i = 0; i < out.size(); ++i) {
      const float* weights = &layer.weights[i * row.size()];
      out[i] = activated(layer.activation, std::inner_product(row.begin(), row.end(), weights, out[i]));
    }
    if (!layer.norm_weights.empty()) {
      const auto size = static_cast<double>(out.size());
      const double mean = std::accumulate(out.begin(), out.end(), 0.0) / size;
      for (double& number : out) number -= mean;
      const double deviation =
          std::sqrt(std::inner_product(out.begin(), out.end(), out.begin(), 0.0) / size + layer.epsilon);
      for (size_t i = 0; i < out.size(); ++i) out[i] = out[i] / deviation * layer.norm_weights[i] + layer.norm_bias[i];
    }
    row.assign(out.begin(), out.end());
  }
  return row;
}

std::string PooledHead::digest() const {
  Sha256 hash;
  for (const Layer& layer : layers_) {
    hash.update(fmt::format("{} {} {}", layer.bias.size(), static_cast<int>(layer.activation), layer.epsilon));
    for (const auto* numbers : {&layer.weights, &layer.bias, &layer.norm_weights, &layer.norm_bias}) {
      hash.update(std::as_bytes(std::span(*numbers)));
    }
  }
  return to_hex(hash.finish());
}

}  // namespace quire
