#include "engine/random_checkpoint.h"

#include <fmt/core.h>

#include "base/json.h"

namespace quire {
namespace {

Config config_of(const std::string& text) {
  return {std::make_shared<const Json>(parse_json(text, "the test's config")), "the test's config"};
}

class RandomCheckpoint final : public Checkpoint {
 public:
  RandomCheckpoint(Config config, const Encoding& encoding, int hidden)
      : config_(std::move(config)), encoding_(encoding), hidden_(hidden) {}

  const Config& config() const override { return config_; }
  const Config& generation_config() const override { return generation_config_; }
  const std::filesystem::path& folder() const override { return folder_; }
  const Json* gguf_metadata() const override { return nullptr; }
  bool contains(const std::string& /*name*/) const override { return false; }
  std::vector<std::string> unused_tensors() const override { return {}; }
  std::string weights_digest() const override { return "random"; }

  TensorPtr matrix(const std::string& name, int64_t rows, int64_t columns, MatrixRole /*role*/) override {
    Encoding encoding = encoding_;
    const bool is_one_block_a_row = encoding.has_zero_points && encoding.block == hidden_;
    if (is_one_block_a_row) encoding.block = static_cast<int>(columns);
    return random_tensor(name, rows, columns, encoding);
  }

  // Norms amplify, so that attention is far from uniform and a misplaced key shows.
  std::vector<float> vector(const std::string& name, int64_t size) override {
    std::vector<float> values = decode_all(*random_tensor(name, 1, size, dense_encoding(DType::f32)));
    if (name.ends_with("weight")) {
      for (float& value : values) value = 2 + 10 * value;
    }
    return values;
  }

 private:
  Config config_;
  Config generation_config_ = config_of("{}");
  std::filesystem::path folder_;
  Encoding encoding_;
  int hidden_;
};

}  // namespace

std::unique_ptr<Checkpoint> random_checkpoint(std::string_view architecture, const ModelShape& shape,
                                              const Encoding& encoding) {
  const std::string config = fmt::format(
      R"({{"architectures": ["{0}"], "vocab_size": {1}, "tie_word_embeddings": false,
           "hidden_size": {2}, "intermediate_size": {3}, "num_attention_heads": {4}, "num_key_value_heads": {5},
           "head_dim": {6}, "num_hidden_layers": {7}, "max_position_embeddings": {8},
           "n_embd": {2}, "n_inner": {3}, "n_head": {9}, "n_layer": {7}, "n_positions": {8}}})",
      architecture, shape.vocabulary, shape.hidden, shape.inner, shape.heads, shape.kv_heads, shape.head_size,
      shape.layers, shape.context, shape.hidden / shape.head_size);
  return std::make_unique<RandomCheckpoint>(config_of(config), encoding, shape.hidden);
}

}  // namespace quire
