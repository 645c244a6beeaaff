// The families with latent attention, and GLM's mixture, which has DeepSeek's experts.

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/families/shared.h"
#include "checkpoint/gguf/matrices.h"

namespace quire::gguf {
namespace {

TensorPtr from_halves(TensorStore& store, const std::string& /*name*/, const std::string& layer, const Config& config,
                      int64_t rows, int64_t columns) {
  const int64_t heads = config.size("num_attention_heads");
  const int64_t key_size = config.size("qk_nope_head_dim");
  const StoredTensor& keys = store.take(layer + "attn_k_b.weight");
  const StoredTensor& values = store.take(layer + "attn_v_b.weight");
  keys.expect_shape({heads, columns, key_size});
  values.expect_shape({heads, rows / heads - key_size, columns});
  if (rows % heads != 0) fail("{}: kv_b_proj's {} rows do not form {} heads", config.origin(), rows, heads);
  store.take_if_present(layer + "attn_kv_b.weight");  // Some files have it whole as well.
  return join_expansions(keys, values);
}

constexpr Renaming kLayer[] = {
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {.gguf = "attn_k_b", .transformers = "self_attn.kv_b_proj", .compose = from_halves},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    {"indexer.attn_q_b.weight", "self_attn.indexer.wq_b.weight"},
    {"indexer.attn_k.weight", "self_attn.indexer.wk.weight"},
    {"indexer.proj.weight", "self_attn.indexer.weights_proj.weight"},
    {"indexer.k_norm.weight", "self_attn.indexer.k_norm.weight"},
    {"indexer.k_norm.bias", "self_attn.indexer.k_norm.bias"},
    // Kimi Linear's other layers.
    {"ssm_conv1d_q", "self_attn.q_conv1d"},
    {"ssm_conv1d_k", "self_attn.k_conv1d"},
    {"ssm_conv1d_v", "self_attn.v_conv1d"},
    {"ssm_f_a", "self_attn.f_a_proj"},
    {"ssm_f_b", "self_attn.f_b_proj"},
    {"ssm_g_a", "self_attn.g_a_proj"},
    {"ssm_g_b", "self_attn.g_b_proj"},
    {"ssm_beta", "self_attn.b_proj"},
    {"ssm_norm", "self_attn.o_norm"},
    {"ssm_dt.bias", "self_attn.dt_bias"},
    {.gguf = "ssm_a", .transformers = "self_attn.A_log", .undo = log_of_negation},
    {"exp_probs_b.bias", "block_sparse_moe.gate.e_score_correction_bias"},
    // Kimi-K3.
    {"ssm_g", "self_attn.g_proj"},
    {"attn_gate", "self_attn.g_proj"},
    {"attn_res_score", "self_attention_res_score"},
    {"ffn_res_score", "mlp_res_score"},
    {"ffn_routed_down", "block_sparse_moe.routed_expert_down_proj"},
    {"ffn_routed_norm", "block_sparse_moe.routed_expert_norm"},
    {"ffn_routed_up", "block_sparse_moe.routed_expert_up_proj"},
};

constexpr Renaming kKimiK3Tensors[] = {{"output_res_score", "model.output_attn_res_score"}};

// Where there are "_mla" lengths, the plain ones are those of the compressed cache.
void translate_latent(Translation& t) {
  translate_trunk(t);
  t.set_size("intermediate_size", "feed_forward_length");
  t.set_size("num_attention_heads", "attention.head_count");
  for (const char* key : {"attention.head_count_kv", "attention.key_length", "attention.value_length"}) t.skip(key);
  const std::string suffix = t.has("attention.key_length_mla") ? "_mla" : "";
  const int rotated = t.size("rope.dimension_count");
  t.set("qk_rope_head_dim", rotated);
  t.set("qk_nope_head_dim", t.size("attention.key_length" + suffix) - rotated);
  t.set("v_head_dim",
        t.size("attention.value_length" + suffix, t.size("embedding_length") / t.size("attention.head_count")));
  t.set_size("kv_lora_rank", "attention.kv_lora_rank");
  t.set("q_lora_rank", t.count("attention.q_lora_rank"));
  t.set("attention_bias", t.layers_have("attn_kv_a_mqa.bias"));
  translate_rope(t, rotated, rotated);
}

void translate_routing(Translation& t, std::string_view shared_key, std::string_view groups_key) {
  t.set("first_k_dense_replace", t.count("leading_dense_block_count"));
  t.set("routed_scaling_factor", t.number("expert_weights_scale", 1));
  t.set(shared_key, t.count("expert_shared_count"));
  t.set(groups_key, std::max(1, t.count("expert_group_count")));
  t.set("topk_group", std::max(1, t.count("expert_group_used_count")));
}

void translate_deepseek_experts(Translation& t) {
  translate_routing(t, "n_shared_experts", "n_group");
  t.set("norm_topk_prob", t.flag("expert_weights_norm", false));
  t.skip("expert_feed_forward_length");
  if (t.count("expert_count") > 0) translate_experts(t, "n_routed_experts", "moe_intermediate_size");
}

void translate_latent_mixture(Translation& t) {
  translate_latent(t);
  translate_deepseek_experts(t);
  // The file has a tenth of mscale_all_dim. Every published model has the same number as its mscale.
  if (const double tenth = t.number("rope.scaling.yarn_log_multiplier", 0); tenth != 0) {
    t.set("rope_parameters/mscale", tenth * 10);
    t.set("rope_parameters/mscale_all_dim", tenth * 10);
  }
}

void mistral4(Translation& t) {
  translate_latent_mixture(t);
  translate_query_growth(t);
  t.require("expert_gating_func", kSoftmaxGating);
  t.set("rope_parameters/partial_rotary_factor", nullptr);
}

void deepseek(Translation& t) {
  // Mistral Large 3 is converted under DeepSeek's name.
  if (t.has("attention.temperature_scale")) {
    t.set("architectures", std::vector<std::string>{"Mistral4ForCausalLM"});
    return mistral4(t);
  }
  translate_latent_mixture(t);
  const bool is_v3 = t.layers_have("exp_probs_b.bias");
  t.require("expert_gating_func", is_v3 ? kSigmoidGating : kSoftmaxGating);
  if (is_v3) t.set("architectures", std::vector<std::string>{"DeepseekV3ForCausalLM"});
  t.set("topk_method", is_v3 ? "noaux_tc" : "group_limited_greedy");
  if (t.count("expert_count") > 0 && !t.has("expert_group_count")) {
    log_warning(
        "{} does not say whether its experts form groups, so any may be chosen together. If the model's config.json "
        "has an n_group above 1, give it and topk_group with --hf-overrides",
        t.origin());
  }
}

void deepseek_v32(Translation& t) {
  translate_latent_mixture(t);
  t.require("expert_gating_func", kSigmoidGating);
  t.set_size("index_n_heads", "attention.indexer.head_count");
  t.set_size("index_head_dim", "attention.indexer.key_length");
  t.set_size("index_topk", "attention.indexer.top_k");
}

// The first files of GLM-5.2 do not list the layers that share a choice, and some copy an indexer into each. llama.cpp
// knows them by their context.
void glm_dsa(Translation& t) {
  deepseek_v32(t);
  constexpr std::string_view kTypes = "attention.indexer.types";
  const bool is_glm52 = t.size("context_length") >= 1 << 20;
  const std::vector<int> listed = t.has(kTypes) ? t.per_layer(kTypes) : std::vector<int>{};
  std::vector<std::string> types;
  for (int layer = 0; layer < t.layers(); ++layer) {
    const bool may_choose = !is_glm52 || layer < 2 || layer % 4 == 2;
    const bool has_indexer = t.has_tensor(fmt::format("blk.{}.indexer.attn_k.weight", layer));
    types.emplace_back((listed.empty() ? may_choose && has_indexer : listed[layer] != 0) ? "full" : "shared");
  }
  t.set("indexer_types", types);
}

void glm4_moe(Translation& t) {
  translate_llama(t);
  translate_deepseek_experts(t);
  t.require("expert_gating_func", kSigmoidGating);
  t.set("use_qk_norm", t.layers_have("attn_q_norm.weight"));
}

void kimi_linear(Translation& t) {
  translate_latent(t);
  translate_experts(t, "num_experts", "moe_intermediate_size", "num_experts_per_token");
  translate_routing(t, "num_shared_experts", "num_expert_group");
  t.require("expert_gating_func", kSigmoidGating);
  t.set_size("model_max_length", "context_length");
  const int head_size = t.size("kda.head_dim");
  t.set("linear_attn_config/head_dim", head_size);
  t.set_size("linear_attn_config/short_conv_kernel_size", "ssm.conv_kernel");
  std::vector<int> linear_layers;
  for (int layer = 0; const int kv_heads : t.per_layer("attention.head_count_kv")) {
    if (kv_heads == 0) {
      t.set("linear_attn_config/num_heads", t.rows_of(fmt::format("blk.{}.attn_q.weight", layer)) / head_size);
      linear_layers.push_back(layer + 1);
    }
    ++layer;
  }
  t.set("linear_attn_config/kda_layers", linear_layers);
}

void kimi_k3(Translation& t) {
  kimi_linear(t);
  t.set_size("attn_res_block_size", "attn_res.block_size");
  t.set("activation_situ_beta", t.number("activation.situ_beta"));
  t.set("activation_situ_linear_beta", t.number("activation.situ_linear_beta"));
  t.set("moe_renormalize", t.flag("expert_weights_norm", false));
  t.set("routed_expert_hidden_size", t.count("expert_latent_length"));
  t.set("latent_moe_use_norm", t.layers_have("ffn_routed_norm.weight"));
  t.set("mla_use_output_gate", t.layers_have("attn_gate.weight"));
  t.set("linear_attn_config/use_full_rank_gate", t.layers_have("ssm_g.weight"));
  if (t.has("kda.gate_lower_bound")) t.set("linear_attn_config/gate_lower_bound", t.number("kda.gate_lower_bound"));
}

constexpr Renaming kLingTensors[] = {{"token_embd", "model.word_embeddings"}};
constexpr Renaming kLingLayer[] = {
    {"attn_q", "attention.q_proj"},
    {"attn_k", "attention.k_proj"},
    {"attn_v", "attention.v_proj"},
    {"attn_q_a", "attention.q_a_proj"},
    {"attn_q_a_norm", "attention.q_a_layernorm"},
    {"attn_q_b", "attention.q_b_proj"},
    {"attn_kv_a_mqa", "attention.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "attention.kv_a_layernorm"},
    {.gguf = "attn_k_b", .transformers = "attention.kv_b_proj", .compose = from_halves},
    {"attn_gate", "attention.g_proj"},
    {"attn_output", "attention.dense"},
    {"attn_output", "attention.o_proj"},
    {"ssm_conv1d_q", "attention.q_conv1d"},
    {"ssm_conv1d_k", "attention.k_conv1d"},
    {"ssm_conv1d_v", "attention.v_conv1d"},
    {"ssm_f_a", "attention.f_proj"},
    {"ssm_g_a", "attention.g_proj"},
    {"ssm_beta", "attention.b_proj"},
    {"ssm_norm", "attention.o_norm"},
    {"ssm_dt.bias", "attention.dt_bias"},
    {.gguf = "ssm_a", .transformers = "attention.A_log", .undo = [](float rate) { return log_of_negation(-rate); }},
    {"exp_probs_b.bias", "mlp.gate.expert_bias"},
    {"layer_output_norm", "final_layernorm"},
};

void ling3(Translation& t) {
  translate_latent(t);
  translate_experts(t, "num_experts", "moe_intermediate_size");
  translate_routing(t, "num_shared_experts", "n_group");
  t.require("expert_gating_func", kSigmoidGating);
  t.set("norm_topk_prob", t.flag("expert_weights_norm", true));
  t.set_size("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length");
  t.set("expert_swiglu_limit_list", t.layer_numbers("swiglu_clamp_exp"));
  t.set("share_expert_swiglu_limit_list", t.layer_numbers("swiglu_clamp_shexp"));
  t.set_size("head_dim", "kda.head_dim");
  t.set_size("short_conv_kernel_size", "ssm.conv_kernel");
  t.set("kda_safe_gate", t.flag("kda.safe_gate", true));
  t.set("kda_lower_bound", t.number("kda.gate_lower_bound"));
  // A layer that does not fit the groups then lacks its tensors.
  const std::vector<int> kv_heads = t.per_layer("attention.head_count_kv");
  t.set("layer_group_size", static_cast<int>(std::ranges::find(kv_heads, 1) - kv_heads.begin()) + 1);
}

constexpr Family kFamilies[] = {
    {"deepseek2", "DeepseekV2ForCausalLM", deepseek, kLayer},
    {"deepseek32", "DeepseekV32ForCausalLM", deepseek_v32, kLayer},
    {"glm-dsa", "GlmMoeDsaForCausalLM", glm_dsa, kLayer},
    {"mistral4", "Mistral4ForCausalLM", mistral4, kLayer},
    {"minicpm3", "MiniCPM3ForCausalLM", translate_latent, kLayer},
    {"kimi-linear", "KimiLinearForCausalLM", kimi_linear, kLayer},
    {"kimi-k3", "KimiK3ForCausalLM", kimi_k3, kLayer, kKimiK3Tensors},
    {"bailingmoe3", "BailingMoeV3ForCausalLM", ling3, kLingLayer, kLingTensors},
    {"glm4moe", "Glm4MoeForCausalLM", glm4_moe},
};

}  // namespace

std::span<const Family> latent_families() { return kFamilies; }

}  // namespace quire::gguf
