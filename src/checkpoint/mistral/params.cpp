#include "checkpoint/mistral/params.h"

#include <algorithm>
#include <set>
#include <span>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "checkpoint/mistral/towers.h"

namespace quire::mistral {
namespace {

namespace fs = std::filesystem;

constexpr int kUnstatedContext = 128000;  // As vLLM assumes.
constexpr int kMostLayers = 1 << 16;

struct Key {
  const char* own;
  const char* transformers = own;
};

constexpr Key kKeys[] = {{"dim", "hidden_size"},
                         {"n_layers", "num_hidden_layers"},
                         {"n_heads", "num_attention_heads"},
                         {"n_kv_heads", "num_key_value_heads"},
                         {"hidden_dim", "intermediate_size"},
                         {"norm_eps", "rms_norm_eps"},
                         {"activation", "hidden_act"},
                         {"tied_embeddings", "tie_word_embeddings"},
                         {"max_seq_len", "max_position_embeddings"},
                         {"max_position_embeddings"},
                         {"head_dim"},
                         {"vocab_size"},
                         {"rope_theta"},
                         {"dtype"},
                         {"quantization_config"},
                         {"q_lora_rank"},
                         {"kv_lora_rank"},
                         {"qk_nope_head_dim"},
                         {"qk_rope_head_dim"},
                         {"v_head_dim"}};

constexpr Key kMixtralKeys[] = {{"num_experts", "num_local_experts"}, {"num_experts_per_tok"}};

constexpr Key kMixtureKeys[] = {{"num_experts", "n_routed_experts"},
                                {"num_experts_per_tok"},
                                {"expert_hidden_dim", "moe_intermediate_size"},
                                {"num_shared_experts", "n_shared_experts"},
                                {"first_k_dense_replace"},
                                {"route_every_n", "moe_layer_freq"},
                                {"routed_scale", "routed_scaling_factor"},
                                {"num_expert_groups", "n_group"},
                                {"num_expert_groups_per_tok", "topk_group"}};

constexpr Key kYarnKeys[] = {
    {"factor"}, {"original_max_position_embeddings"}, {"beta", "beta_fast"}, {"alpha", "beta_slow"}};

[[noreturn]] void refuse(const Config& part, std::string_view key) {
  fail(ErrorKind::unsupported,
       "{}: Quire lacks the setting {} = {:.200}; if the model also has a config.json, try --config-format hf",
       part.origin(), key, dump_json(*find_member(part.json(), key)));
}

// Copies `keys`. Any other setting that is turned on must be among `others`, since it could change the arithmetic.
void translate(const Config& part, std::span<const Key> keys, std::set<std::string_view> others, Json& config) {
  for (const Key& key : keys) {
    others.insert(key.own);
    if (const Json* value = find_member(part.json(), key.own)) config[key.transformers] = *value;
  }
  for (const auto& [key, value] : part.json().items()) {
    if (!value.is_null() && value != false && !others.contains(key)) refuse(part, key);
  }
}

void require(const Config& part, std::string_view key, const Json& usual) {
  if (const Json* value = find_member(part.json(), key); value != nullptr && *value != usual) refuse(part, key);
}

// A list repeats over the layers, with null for full attention.
void translate_windows(const Config& params, Json& config) {
  const Json* windows = find_member(params.json(), "sliding_window");
  config["sliding_window"] = windows != nullptr && !windows->is_array() ? *windows : Json();
  if (windows == nullptr || !windows->is_array()) return;
  if (windows->empty()) refuse(params, "sliding_window");
  if (params.size("n_layers") > kMostLayers) refuse(params, "n_layers");
  for (int layer = 0; layer < params.size("n_layers"); ++layer) {
    const Json& window = (*windows)[layer % windows->size()];
    config["layer_types"].push_back(window.is_null() ? "full_attention" : "sliding_attention");
    if (window.is_null()) continue;
    if (!config["sliding_window"].is_null() && config["sliding_window"] != window) refuse(params, "sliding_window");
    config["sliding_window"] = window;
  }
}

Json translate_rope(const Config& params) {
  constexpr const char* kTrained = "original_max_position_embeddings";
  Json rope = {{"rope_type", params.has("yarn") ? "yarn" : "default"}};
  const Config yarn = params.child("yarn");
  translate(yarn, kYarnKeys, {"apply_scale"}, rope);
  if (!yarn.flag("apply_scale", true)) {
    rope["attention_factor"] = 1;
  } else if (params.has("kv_lora_rank")) {  // Latent attention scales the whole score, not the rotated part.
    rope.update({{"mscale", 1}, {"mscale_all_dim", 1}});
  }
  if (params.has("llama_4_scaling")) {
    const Config growth = params.child("llama_4_scaling");
    if (yarn.has(kTrained)) require(growth, kTrained, yarn.size(kTrained));
    rope.update({{"llama_4_scaling_beta", growth.number("beta")}, {kTrained, growth.size(kTrained)}});
  }
  return rope;
}

Json translate_quantization(const Config& quantization) {
  if (quantization.has("quant_method")) {
    Json settings = quantization.json();
    if (settings["quant_method"] == "compressed_tensors") settings["quant_method"] = "compressed-tensors";
    return settings;
  }
  if (quantization.text("qformat_weight") != "fp8_e4m3") refuse(quantization, "qformat_weight");
  Json settings = {{"quant_method", "fp8"}, {"modules_to_not_convert", Json::array({"mlp.gate"})}};
  if (quantization.text("qscheme_weight", "") == "BLOCK") {
    settings["weight_block_size"] = {quantization.size("block_size_out"), quantization.size("block_size_in")};
  }
  return settings;
}

// Returns the architecture.
const char* translate_mixture(const Config& params, Json& config) {
  const Config mixture = params.child("moe");
  require(mixture, "renorm_strategy", "WEIGHTS");
  std::set<std::string_view> others = {"renorm_strategy", "expert_parallel", "expert_model_parallel"};
  if (params.has("kv_lora_rank")) {
    config.update(
        {{"n_shared_experts", 0}, {"first_k_dense_replace", params.has("moe") ? 0 : params.size("n_layers")}});
    if (!params.has("q_lora_rank")) config["q_lora_rank"] = nullptr;
    translate(mixture, kMixtureKeys, others, config);
    require(mixture, "num_expert_groups", 1);  // transformers and vLLM rank groups differently.
    if (!config["sliding_window"].is_null()) refuse(params, "sliding_window");
    return "Mistral4ForCausalLM";
  }
  if (!params.has("moe")) return "MistralForCausalLM";
  translate(mixture, kMixtralKeys, others, config);
  if (config.contains("layer_types")) refuse(params, "sliding_window");
  return "MixtralForCausalLM";
}

Config text_part(const Config& config) { return config.has("text_config") ? config.child("text_config") : config; }

}  // namespace

Config read_params(const fs::path& folder) {
  const Config params = read_config(folder / "params.json");
  require(params, "model_type", "transformer");
  require(params, "causal", true);
  // These have defaults in transformers that would pass unnoticed, or other names there.
  for (const char* key : {"dim", "n_layers", "n_heads", "hidden_dim"}) params.size(key);
  Json config = {{"num_key_value_heads", params.size("n_heads")}, {"rms_norm_eps", params.number("norm_eps")}};
  translate(params, kKeys,
            {"model_type", "causal", "sliding_window", "yarn", "llama_4_scaling", "quantization", "moe", "multimodal",
             "vision_encoder", "max_batch_size", "model_parallel"},
            config);
  if (!config.contains("max_position_embeddings")) {
    config["max_position_embeddings"] =
        text_part(read_optional_config(folder / "config.json")).size("max_position_embeddings", kUnstatedContext);
  }
  translate_windows(params, config);
  config["rope_parameters"] = translate_rope(params);
  if (params.has("quantization")) config["quantization_config"] = translate_quantization(params.child("quantization"));
  const char* architecture = translate_mixture(params, config);
  config["architectures"] = Json::array({architecture});
  add_towers(params, config);
  return {std::make_shared<Json>(std::move(config)), params.origin()};
}

Config with_makers_scale(Config config, const fs::path& folder) {
  const Config text = text_part(config);
  if (text.json().value("model_type", Json()) != "mistral4" || !text.child("rope_parameters").has("mscale_all_dim") ||
      read_optional_config(folder / "params.json").child("yarn").flag("apply_scale", true)) {
    return config;
  }
  const auto corrected = std::make_shared<Json>(config.json());
  Json& settings = config.has("text_config") ? (*corrected)["text_config"] : *corrected;
  settings["rope_parameters"].update({{"attention_factor", 1}, {"mscale_all_dim", 0}});
  return {corrected, config.origin()};
}

}  // namespace quire::mistral
