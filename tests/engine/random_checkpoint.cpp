#include "engine/random_checkpoint.h"

#include <fmt/core.h>

#include "base/json.h"

namespace quire {
namespace {

Config config_of(Json settings) { return {std::make_shared<const Json>(std::move(settings)), "the test's config"}; }

// Each indexer keeps a part of a short text.
void add_indexers(std::string_view architecture, const ModelShape& shape, Json& config) {
  if (architecture == "DeepseekV32ForCausalLM" || architecture == "GlmMoeDsaForCausalLM") {
    config.update({{"q_lora_rank", 32}, {"index_n_heads", 4}, {"index_head_dim", 32}, {"index_topk", 24}});
  }
  if (architecture == "GlmMoeDsaForCausalLM") config.update({{"index_topk_freq", 2}, {"index_skip_topk_offset", 1}});
  if (architecture != "MiniMaxM3VLForCausalLM") return;
  config.update({{"index_n_heads", shape.kv_heads}, {"index_head_dim", shape.head_size}, {"index_block_size", 8}});
  config.update({{"index_topk_blocks", 3}, {"shared_intermediate_size", shape.expert_inner}});
  config["layer_types"] = std::vector<std::string>(shape.layers, "minimax_m3_sparse");
}

// The heads are of a size that tensor cores take.
void add_mamba_settings(std::string_view architecture, const ModelShape& shape, Json& config) {
  config.update(parse_json(R"({"mamba_num_heads": 4, "mamba_head_dim": 16, "n_groups": 2, "ssm_state_size": 128,
      "mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 128, "moe_latent_size": 32, "sliding_window": null,
      "block_auto_adjust_ff_dim": false, "num_dense_layers": 1, "attention_multiplier": 0.2})",
                           "the test's config"));
  config["moe_shared_expert_intermediate_size"] = config["shared_intermediate_size"] = shape.inner;
  std::string pattern;
  for (int layer = 0; layer < shape.layers; ++layer) {
    pattern += layer % 2 == 0 ? "ME" : "*-";
    const char* other = architecture.starts_with("Lfm2") ? "conv" : "linear_attention";
    config["layer_types"].push_back(layer % 2 == 0 ? other : "full_attention");
  }
  config["hybrid_override_pattern"] = pattern;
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
    for (float& value : values) {
      if (name.ends_with("weight") || name.ends_with("scale") || name.ends_with("scalar")) value = 2 + 10 * value;
      if (name.ends_with("A_log")) value -= 3;  // A long memory, likewise.
    }
    return values;
  }

 private:
  Config config_;
  Config generation_config_ = config_of(Json::object());
  std::filesystem::path folder_;
  Encoding encoding_;
  int hidden_;
};

}  // namespace

std::unique_ptr<Checkpoint> random_checkpoint(std::string_view architecture, const ModelShape& shape,
                                              const Encoding& encoding, std::string_view settings) {
  // Every family finds its own keys here. Windows are short, and each layer of a pair is of another kind.
  Json config =
      parse_json(fmt::format(
                     R"({{"architectures": ["{0}"], "vocab_size": {1}, "tie_word_embeddings": false,
           "hidden_size": {2}, "intermediate_size": {3}, "num_attention_heads": {4}, "num_key_value_heads": {5},
           "head_dim": {6}, "num_hidden_layers": {7}, "max_position_embeddings": {8},
           "n_embd": {2}, "n_inner": {3}, "n_head": {9}, "n_layer": {7}, "n_positions": {8}, "ffn_dim": {3},
           "dim": {2}, "hidden_dim": {3}, "n_heads": {9}, "n_layers": {7}, "local_attention": 40,
           "padded_vocab_size": {1}, "ffn_hidden_size": {3}, "kv_channels": {6}, "num_layers": {7}, "seq_length": {8},
           "model_max_length": {8}, "intermediate_size_mlp": {3}, "global_head_dim": {6},
           "vocab_size_per_layer_input": {1}, "hidden_size_per_layer_input": 16, "logit_scale": 1, "scale_emb": 1,
           "sliding_window": 40, "sliding_window_pattern": 2, "attention_chunk_size": 40, "no_rope_layer_interval": 2,
           "floor_scale": 30, "full_attention_interval": 2, "linear_attn_config": {{"kda_layers": [1]}},
           "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 32,
           "linear_value_head_dim": 32, "linear_conv_kernel_dim": 4, "linear_num_heads": 2, "linear_head_dim": 32,
           "kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "v_head_dim": 16,
           "num_experts": 6, "num_local_experts": 6, "n_routed_experts": 6, "n_group": 2, "topk_group": 1,
           "num_experts_per_tok": 3, "num_experts_per_token": 3, "top_k_experts": 3, "enable_moe_block": true,
           "moe_intermediate_size": {10}, "shared_expert_intermediate_size": {10}, "n_shared_experts": 1,
           "first_k_dense_replace": 0, "q_lora_rank": null, "num_shared_experts": 0,
           "rope_parameters": {{"rope_type": "default"}}}})",
                     architecture, shape.vocabulary, shape.hidden, shape.inner, shape.heads, shape.kv_heads,
                     shape.head_size, shape.layers, shape.context, shape.hidden / shape.head_size, shape.expert_inner),
                 "the test's config");
  add_indexers(architecture, shape, config);
  if (architecture == "DeepseekV4ForCausalLM") {
    config.update(parse_json(R"({"q_lora_rank": 32, "o_groups": 4, "o_lora_rank": 32, "index_n_heads": 4,
                                 "index_head_dim": 32, "index_topk": 6, "compress_rate_hca": 32, "num_hash_layers": 1})",
                             "the test's config"));
    for (int layer = 0; layer < shape.layers; ++layer) config["compress_ratios"].push_back(layer % 2 == 0 ? 4 : 128);
  }
  if (architecture == "Olmo3ForCausalLM" || architecture == "LagunaForCausalLM" ||
      architecture == "Step3p5ForCausalLM") {
    for (int layer = 0; layer < shape.layers; ++layer)
      config["layer_types"].push_back(layer % 2 == 0 ? "sliding_attention" : "full_attention");
  }
  if (architecture == "PhimoeForCausalLM") config["num_experts_per_tok"] = 2;
  if (architecture == "MiMoV2FlashForCausalLM") {
    config.update({{"partial_rotary_factor", 0.5}, {"n_shared_experts", nullptr}});
  }
  if (architecture == "BailingMoeV3ForCausalLM") {
    config.update({{"layer_group_size", 2}, {"head_dim", 32}, {"expert_swiglu_limit_list", {0, 0.5}}});
  }
  if (architecture == "Step3p5ForCausalLM") {
    config.update({{"share_expert_dim", shape.expert_inner}, {"swiglu_limits", 0.5}, {"swiglu_limits_shared", 0.5}});
  }
  if (architecture == "KimiK3ForCausalLM") {
    config.update(parse_json(R"({"attn_res_block_size": 1, "mla_use_output_gate": true, "latent_moe_use_norm": true,
                                 "linear_attn_config": {"kda_layers": [1], "gate_lower_bound": -0.1}})",
                             "Kimi-K3's settings"));
    config["routed_expert_hidden_size"] = shape.expert_inner;
  }
  if (architecture == "Glm5NextForCausalLM") {
    config.update(parse_json(R"({"qk_rope_head_dim": 0, "q_lora_rank": 32, "linear_lower_bound": -0.1, "hc_mult": 2,
                                 "index_n_heads": 2, "index_head_dim": 16, "index_topk": 24, "index_kpool": 4})",
                             "GLM-5.3's settings"));
    for (int layer = 0; layer < shape.layers; ++layer)
      config["layer_types"].push_back(layer % 2 == 0 ? "linear_attention" : "full_attention");
  }
  if (architecture == "Qwen4ExpForCausalLM") {
    config.update(parse_json(R"({"hc_count": 2, "hc_lowrank": 16, "ple_layer_ids": [1], "heads_per_ngram": 2,
                                 "ngram_vocab_size_base": 50, "eos_token_id": 0, "partial_rotary_factor": 0.25,
                                 "indexer_n_heads": 2, "indexer_head_dim": 16, "indexer_budget": 24,
                                 "indexer_compress_ratio": 4})",
                             "Qwen4's settings"));
  }
  if (architecture.starts_with("NemotronH") || architecture.starts_with("GraniteMoeHybrid") ||
      architecture.starts_with("Lfm2")) {
    add_mamba_settings(architecture, shape, config);
  }
  config.update(parse_json(settings, "the test's settings"));
  return std::make_unique<RandomCheckpoint>(config_of(std::move(config)), encoding, shape.hidden);
}

}  // namespace quire
