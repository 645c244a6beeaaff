// Nemotron-H, Granite 4 and LFM2, whose files give the layers without attention no KV heads.

#include <algorithm>
#include <cmath>

#include "checkpoint/gguf/families/shared.h"

namespace quire::gguf {
namespace {

constexpr std::string_view kKvHeads = "attention.head_count_kv";

std::vector<std::string> attention_or(Translation& t, const char* other) {
  std::vector<std::string> types;
  for (const int heads : t.per_layer(kKvHeads)) types.emplace_back(heads > 0 ? "full_attention" : other);
  return types;
}

int mamba_head_size(Translation& t) {
  const int heads = t.size("ssm.time_step_rank");
  if (t.size("ssm.inner_size") % heads != 0) t.refuse("ssm.inner_size");
  return t.size("ssm.inner_size") / heads;
}

// The converter writes these for every model, though attention here has no positions.
void skip_rope(Translation& t) {
  for (const char* key : {"rope.dimension_count", "rope.freq_base"}) t.skip(key);
}

constexpr Renaming kNemotronTensors[] = {{"output_norm", "model.norm_f"}};

constexpr Renaming kNemotronLayer[] = {
    {"attn_norm", "norm"},
    {"attn_q", "mixer.q_proj", interleaved_heads},
    {"attn_k", "mixer.k_proj", interleaved_heads},
    {"attn_v", "mixer.v_proj"},
    {"attn_output", "mixer.o_proj"},
    {"ssm_in", "mixer.in_proj"},
    {"ssm_conv1d", "mixer.conv1d"},
    {"ssm_dt.bias", "mixer.dt_bias"},
    {.gguf = "ssm_a", .transformers = "mixer.A_log", .undo = log_of_negation},
    {"ssm_d", "mixer.D"},
    {"ssm_norm", "mixer.norm"},
    {"ssm_out", "mixer.out_proj"},
    {"ffn_up", "mixer.up_proj"},
    {"ffn_down", "mixer.down_proj"},
    {"ffn_gate_inp", "mixer.gate"},
    {"exp_probs_b.bias", "mixer.gate.e_score_correction_bias"},
    {"ffn_latent_down", "mixer.fc1_latent_proj"},
    {"ffn_latent_up", "mixer.fc2_latent_proj"},
};

// `feed` is the kind of the layers that have a feed-forward length.
void translate_nemotron(Translation& t, const char* feed) {
  translate_trunk(t);
  const bool has_own_epsilon = t.has("attention.layer_norm_epsilon");
  t.set("layer_norm_epsilon",
        t.number(has_own_epsilon ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon"));
  translate_heads(t);
  skip_rope(t);
  t.set("mamba_head_dim", mamba_head_size(t));
  t.set_size("mamba_num_heads", "ssm.time_step_rank");
  t.set_size("n_groups", "ssm.group_count");
  t.set_size("ssm_state_size", "ssm.state_size");
  t.set_size("conv_kernel", "ssm.conv_kernel");
  t.set("use_conv_bias", t.layers_have("ssm_conv1d.bias"));
  t.set("use_bias", t.layers_have("ssm_in.bias"));
  t.set("mlp_bias", t.layers_have("ffn_up.bias"));
  const std::vector<int> widths = t.per_layer("feed_forward_length");
  std::vector<std::string> types = attention_or(t, "linear_attention");
  for (size_t layer = 0; layer < types.size(); ++layer) {
    if (widths[layer] > 0) types[layer] = feed;
  }
  t.set("layers_block_type", types);
  t.set("intermediate_size", std::ranges::max(widths));
}

void nemotron_dense(Translation& t) { translate_nemotron(t, "mlp"); }

void nemotron_mixture(Translation& t) {
  translate_nemotron(t, "moe");
  translate_experts(t, "n_routed_experts", "moe_intermediate_size");
  t.set_size("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length");
  t.require("expert_shared_count", 1);
  t.require("expert_gating_func", kSigmoidGating);
  t.set("n_group", t.size("expert_group_count", 1));
  t.set("topk_group", t.size("expert_group_used_count", 1));
  t.set("norm_topk_prob", t.flag("expert_weights_norm", false));
  t.set("routed_scaling_factor", t.number("expert_weights_scale", 1));
  if (const int latent = t.count("moe_latent_size"); latent > 0) t.set("moe_latent_size", latent);
}

constexpr Renaming kGraniteLayer[] = {
    {"attn_q", "self_attn.q_proj", interleaved_heads},
    {"attn_k", "self_attn.k_proj", interleaved_heads},
    {"ssm_in", "mamba.in_proj"},
    {"ssm_conv1d", "mamba.conv1d"},
    {"ssm_dt.bias", "mamba.dt_bias"},
    {.gguf = "ssm_a", .transformers = "mamba.A_log", .undo = log_of_negation},
    {"ssm_d", "mamba.D"},
    {"ssm_norm", "mamba.norm"},
    {"ssm_out", "mamba.out_proj"},
    {"ffn_gate_inp", "block_sparse_moe.router"},
    {"ffn_gate_shexp", "shared_mlp.gate_proj"},
    {"ffn_up_shexp", "shared_mlp.up_proj"},
    {"ffn_down_shexp", "shared_mlp.down_proj"},
    {"ffn_gate", "shared_mlp.gate_proj"},
    {"ffn_up", "shared_mlp.up_proj"},
    {"ffn_down", "shared_mlp.down_proj"},
};

void granite_hybrid(Translation& t) {
  translate_trunk(t);
  const int head_size = translate_heads(t);
  if (t.flag("rope.scaling.finetuned", true)) {  // Here it says whether there is RoPE at all.
    t.set("position_embedding_type", "rope");
    translate_rope(t, head_size, t.size("rope.dimension_count", head_size));
  } else {
    skip_rope(t);
  }
  t.set("attention_multiplier", t.number("attention.scale", 1 / std::sqrt(head_size)));
  t.set("embedding_multiplier", t.number("embedding_scale", 1));
  t.set("residual_multiplier", t.number("residual_scale", 1));
  t.set("logits_scaling", t.number("logit_scale", 1));
  t.set("layer_types", attention_or(t, "linear_attention"));
  t.set("mamba_d_head", mamba_head_size(t));
  t.set_size("mamba_n_heads", "ssm.time_step_rank");
  t.set_size("mamba_n_groups", "ssm.group_count");
  t.set_size("mamba_d_state", "ssm.state_size");
  t.set_size("mamba_d_conv", "ssm.conv_kernel");
  t.set("mamba_conv_bias", t.layers_have("ssm_conv1d.bias"));
  t.set("mamba_proj_bias", t.layers_have("ssm_in.bias"));
  t.set_size("intermediate_size", "feed_forward_length");
  t.set("shared_intermediate_size", t.size("expert_shared_feed_forward_length", t.size("feed_forward_length")));
  t.set("num_local_experts", t.count("expert_count"));
  t.set("num_experts_per_tok", t.count("expert_used_count"));
}

constexpr Renaming kLfmTensors[] = {{"token_embd_norm", "model.embedding_norm"}};

constexpr Renaming kLfmLayer[] = {
    {"attn_norm", "operator_norm"},
    {"attn_q_norm", "self_attn.q_layernorm"},
    {"attn_k_norm", "self_attn.k_layernorm"},
    {"attn_output", "self_attn.out_proj"},
    {"shortconv.in_proj.weight", "conv.in_proj.weight"},
    {"shortconv.in_proj.bias", "conv.in_proj.bias"},
    {"shortconv.conv.weight", "conv.conv.weight"},
    {"shortconv.conv.bias", "conv.conv.bias"},
    {"shortconv.out_proj.weight", "conv.out_proj.weight"},
    {"shortconv.out_proj.bias", "conv.out_proj.bias"},
    {"ffn_norm", "ffn_norm"},
    {"ffn_gate", "feed_forward.w1"},
    {"ffn_up", "feed_forward.w3"},
    {"ffn_down", "feed_forward.w2"},
    {"ffn_gate_inp", "feed_forward.gate"},
    {"exp_probs_b.bias", "feed_forward.expert_bias"},
};

void lfm_dense(Translation& t) {
  translate_llama(t);
  t.set("norm_eps", t.number("attention.layer_norm_rms_epsilon"));
  t.set("block_auto_adjust_ff_dim", false);
  t.set("layer_types", attention_or(t, "conv"));
  t.set_size("conv_L_cache", "shortconv.l_cache");
  t.set("conv_bias", t.layers_have("shortconv.conv.bias"));
}

void lfm_mixture(Translation& t) {
  lfm_dense(t);
  translate_experts(t, "num_experts", "moe_intermediate_size");
  t.require("expert_gating_func", kSigmoidGating);
  t.set("num_dense_layers", t.count("leading_dense_block_count"));
  t.set("use_expert_bias", t.layers_have("exp_probs_b.bias"));
  t.set("routed_scaling_factor", t.number("expert_weights_scale", 1));
}

constexpr Family kMambaFamilies[] = {
    {"nemotron_h", "NemotronHForCausalLM", nemotron_dense, kNemotronLayer, kNemotronTensors},
    {"nemotron_h_moe", "NemotronHForCausalLM", nemotron_mixture, kNemotronLayer, kNemotronTensors},
    {"granitehybrid", "GraniteMoeHybridForCausalLM", granite_hybrid, kGraniteLayer},
    {"lfm2", "Lfm2ForCausalLM", lfm_dense, kLfmLayer, kLfmTensors},
    {"lfm2moe", "Lfm2MoeForCausalLM", lfm_mixture, kLfmLayer, kLfmTensors},
};

}  // namespace

std::span<const Family> mamba_families() { return kMambaFamilies; }

}  // namespace quire::gguf
