#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/gguf/families/shared.h"

namespace quire::gguf {
namespace {

void qwen3_moe(Translation& t) {
  translate_llama(t);
  translate_experts(t, "num_experts", "moe_intermediate_size");
  t.set("norm_topk_prob", true);
  t.skip("expert_shared_feed_forward_length");
}

void qwen3_moe_with_vision(Translation& t) {
  qwen3_moe(t);
  t.skip("rope.dimension_sections");
  t.skip("n_deepstack_layers");
}

constexpr Renaming kGptOssLayer[] = {{"attn_sinks.weight", "self_attn.sinks"}, {"ffn_gate_inp", "mlp.router"}};

void gpt_oss(Translation& t) {
  translate_llama(t);
  translate_experts(t, "num_local_experts", "intermediate_size");
  translate_sliding_layers(t, 2);
  t.set("rope_parameters/truncate", false);  // GGUF has no key for this, but every published model says so.
}

constexpr Renaming kMiniMaxLayer[] = {{"exp_probs_b.bias", "block_sparse_moe.e_score_correction_bias"}};

void minimax_m2(Translation& t) {
  translate_llama(t);
  translate_experts(t, "num_local_experts", "intermediate_size");
  t.require("expert_gating_func", kSigmoidGating);
}

constexpr Renaming kMiniMaxM3Tensors[] = {offset_norm("output_norm", "model.norm")};
constexpr Renaming kMiniMaxM3Layer[] = {offset_norm("attn_norm", "input_layernorm"),
                                        offset_norm("ffn_norm", "post_attention_layernorm"),
                                        offset_norm("attn_q_norm", "self_attn.q_norm"),
                                        offset_norm("attn_k_norm", "self_attn.k_norm"),
                                        offset_norm("indexer.q_norm.weight", "self_attn.index_q_norm.weight"),
                                        offset_norm("indexer.k_norm.weight", "self_attn.index_k_norm.weight"),
                                        {"indexer.q_proj.weight", "self_attn.index_q_proj.weight"},
                                        {"indexer.k_proj.weight", "self_attn.index_k_proj.weight"}};

// GGUF leaves out the gates' limit, which is the default in the published model.
void minimax_m3(Translation& t) {
  minimax_m2(t);
  t.require("expert_weights_norm", 1);
  t.skip("expert_shared_count");
  t.set("routed_scaling_factor", t.number("expert_weights_scale", 1));
  t.set_size("index_n_heads", "attention.indexer.head_count");
  t.set_size("index_head_dim", "attention.indexer.key_length");
  t.set_size("index_topk_blocks", "attention.indexer.top_k");
  t.set_size("index_block_size", "attention.indexer.block_size");
  t.set("index_local_blocks", t.count("attention.indexer.local_blocks"));
  const int dense = t.count("leading_dense_block_count");
  if (dense > 0) t.set("dense_intermediate_size", t.rows_of("blk.0.ffn_up.weight"));
  if (dense < t.layers())
    t.set("shared_intermediate_size", t.rows_of(fmt::format("blk.{}.ffn_up_shexp.weight", dense)));
  std::vector<int> mixtures;
  std::vector<int> indexers;
  for (int layer = 0; layer < t.layers(); ++layer) {
    mixtures.push_back(layer >= dense ? 1 : 0);
    indexers.push_back(t.has_tensor(fmt::format("blk.{}.indexer.q_proj.weight", layer)) ? 1 : 0);
  }
  t.set("moe_layer_freq", mixtures);
  t.set("sparse_attention_config/sparse_attention_freq", indexers);
}

constexpr Renaming kLlama4Layer[] = {{"ffn_gate", "feed_forward.gate_proj"},
                                     {"ffn_up", "feed_forward.up_proj"},
                                     {"ffn_down", "feed_forward.down_proj"},
                                     {"ffn_gate_inp", "feed_forward.router"}};

// GGUF leaves out the chunks and the queries' growth, which are the same in every published model.
void llama4(Translation& t) {
  translate_llama(t);
  t.set_size("intermediate_size_mlp", "feed_forward_length");
  const int experts = t.count("expert_count");
  t.set("use_qk_norm", experts != 128);  // Only Maverick lacks it.
  if (experts > 0) {
    translate_experts(t, "num_local_experts", "intermediate_size");
    t.set_size("interleave_moe_layer_step", "interleave_moe_layer_step");
  } else {
    t.skip("expert_feed_forward_length");
    t.skip("interleave_moe_layer_step");
    t.set("moe_layers", std::vector<int>());
  }
  // A window of 0 marks a model whose layers all have RoPE and see everything.
  if (t.has("attention.sliding_window")) {
    t.require("attention.sliding_window", 0);
    t.set("no_rope_layers", std::vector(t.layers(), 1));
    t.set("layer_types", std::vector<std::string>(t.layers(), "full_attention"));
  }
}

constexpr Renaming kLagunaLayer[] = {{"attn_gate", "self_attn.g_proj"},
                                     {"exp_probs_b.bias", "mlp.experts.e_score_correction_bias"}};

void laguna(Translation& t) {
  translate_trunk(t);
  const std::vector<int> heads = t.per_layer("attention.head_count");
  const int head_size = t.size("attention.key_length");
  t.require("attention.value_length", head_size);
  t.set("num_attention_heads", heads.front());
  t.set("num_attention_heads_per_layer", heads);
  t.set_size("num_key_value_heads", "attention.head_count_kv");
  t.set("head_dim", head_size);
  t.set("attention_bias", t.layers_have("attn_q.bias"));
  t.set("gating", t.rows_of("blk.0.attn_gate.weight") == heads.front() ? "per-head" : "per-element");
  translate_rope(t, head_size, t.size("rope.dimension_count", head_size), "rope_parameters/full_attention");
  translate_sliding_rope(t, head_size, t.number("rope.freq_base", 10000));
  translate_sliding_layers(t, 4, /*first_is_full=*/true);

  translate_experts(t, "num_experts", "moe_intermediate_size");
  t.set_size("intermediate_size", "feed_forward_length");
  t.set_size("shared_expert_intermediate_size", "expert_shared_feed_forward_length");
  t.set("moe_routed_scaling_factor", t.number("expert_weights_scale", 1));
  t.require("expert_weights_norm", 1);
  t.require("expert_gating_func", kSigmoidGating);
  std::vector<std::string> kinds(heads.size(), "sparse");
  std::fill_n(kinds.begin(), std::min(t.count("leading_dense_block_count"), t.layers()), "dense");
  t.set("mlp_layer_types", kinds);
}

// The converter writes Phi-3's scale for LongRoPE, rather than the one that the config states.
void phi_moe(Translation& t) {
  constexpr double kPublishedScale = 1.243163121016122;
  translate_llama(t);
  translate_experts(t, "num_local_experts", "intermediate_size");
  t.set("lm_head_bias", t.has_tensor("output.bias"));
  if (const int window = t.count("attention.sliding_window"); window > 0) t.set("sliding_window", window);
  if (!t.has_tensor("rope_factors_long.weight")) return;
  t.set("rope_parameters/short_mscale", kPublishedScale);
  t.set("rope_parameters/long_mscale", kPublishedScale);
}

// Which layers have experts, scored by sigmoid, and the width of the others.
void translate_sparse_layers(Translation& t) {
  std::vector<std::string> kinds(t.layers());
  for (size_t layer = 0; layer < kinds.size(); ++layer) {
    kinds[layer] = t.has_tensor(fmt::format("blk.{}.ffn_gate_inp.weight", layer)) ? "sparse" : "dense";
  }
  t.set("mlp_layer_types", kinds);
  t.set_size("intermediate_size", "feed_forward_length");
  t.require("expert_gating_func", kSigmoidGating);
}

constexpr Renaming kHunyuanLayer[] = {
    {"ffn_gate_inp", "mlp.router.gate"},        {"exp_probs_b", "mlp.expert_bias"},
    {"exp_probs_b.bias", "mlp.expert_bias"},    {"ffn_gate_shexp", "mlp.shared_mlp.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_mlp.up_proj"}, {"ffn_down_shexp", "mlp.shared_mlp.down_proj"}};

void hy_v3(Translation& t) {
  translate_llama(t);
  translate_experts(t, "num_experts", "moe_intermediate_size");
  translate_sparse_layers(t);
  t.set("num_shared_experts", t.count("expert_shared_feed_forward_length") / t.size("expert_feed_forward_length"));
  t.set("route_norm", t.flag("expert_weights_norm", true));
  t.set("router_scaling_factor", t.number("expert_weights_scale", 1));
}

// Writes a count that the file lists by layer, as one for the layers of full attention and one for the sliding.
void translate_by_kind(Translation& t, const std::vector<int>& slides, std::string_view key, std::string_view full,
                       std::string_view sliding) {
  const std::vector<int> counts = t.per_layer(key);
  const auto first_of = [&](bool kind) {
    const auto found = std::ranges::find_if(slides, [&](int own) { return (own != 0) == kind; });
    return counts[found == slides.end() ? 0 : found - slides.begin()];
  };
  for (size_t layer = 0; layer < slides.size(); ++layer) {
    if (counts[layer] != first_of(slides[layer] != 0)) t.refuse(key);
  }
  t.set(full, first_of(false));
  t.set(sliding, first_of(true));
}

constexpr Renaming kMiMoLayer[] = {{"attn_sinks.weight", "self_attn.attention_sink_bias"},
                                   {"ffn_norm", "post_attention_layernorm"},
                                   {"ffn_norm", "pre_mlp_layernorm"},
                                   {"layer_output_norm", "final_layernorm"}};

void mimo_v2(Translation& t) {
  if (t.layers_have("attn_qkv.weight")) {
    fail(ErrorKind::unsupported, "{} is MiMo-V2.5, with one matrix for all heads; Quire has MiMo-V2-Flash", t.origin());
  }
  translate_trunk(t);
  const std::vector<int> slides = translate_sliding_layers(t, 6);
  translate_by_kind(t, slides, "attention.head_count", "num_attention_heads", "swa_num_attention_heads");
  translate_by_kind(t, slides, "attention.head_count_kv", "num_key_value_heads", "swa_num_key_value_heads");
  for (size_t layer = 0; layer < slides.size(); ++layer) {
    t.set(slides[layer] != 0 ? "add_swa_attention_sink_bias" : "add_full_attention_sink_bias",
          t.has_tensor(fmt::format("blk.{}.attn_sinks.weight", layer)));
  }
  const int head_size = t.size("attention.key_length");
  const int rotated = t.size("rope.dimension_count");
  t.set("head_dim", head_size);
  t.set_size("v_head_dim", "attention.value_length");
  t.set("attention_bias", t.layers_have("attn_q.bias"));
  t.set("attention_value_scale", t.number("attention.value_scale", 1));
  translate_rope(t, head_size, rotated, "rope_parameters/full_attention");
  translate_sliding_rope(t, head_size, 10000, rotated);

  translate_experts(t, "n_routed_experts", "moe_intermediate_size");
  translate_sparse_layers(t);
  t.set("n_group", std::max(1, t.count("expert_group_count")));
  t.set("topk_group", std::max(1, t.count("expert_group_used_count")));
  t.set("routed_scaling_factor", t.number("expert_weights_scale", 1));
}

constexpr Renaming kStepTensors[] = {offset_norm("output_norm", "model.norm")};
constexpr Renaming kStepLayer[] = {
    offset_norm("attn_norm", "input_layernorm"),
    offset_norm("attn_q_norm", "self_attn.q_norm"),
    offset_norm("attn_k_norm", "self_attn.k_norm"),
    offset_norm("ffn_norm", "post_attention_layernorm"),
    offset_norm("nextn.enorm.weight", "enorm.weight"),
    offset_norm("nextn.hnorm.weight", "hnorm.weight"),
    offset_norm("nextn.shared_head_norm.weight", "transformer.shared_head.norm.weight"),
    {"nextn.shared_head_head.weight", "transformer.shared_head.output.weight"},
    {"attn_gate", "self_attn.g_proj"},
    {"ffn_gate_inp", "moe.gate"},
    {"exp_probs_b.bias", "moe.router_bias"},
    {"ffn_gate_shexp", "share_expert.gate_proj"},
    {"ffn_up_shexp", "share_expert.up_proj"},
    {"ffn_down_shexp", "share_expert.down_proj"},
};

// Layers of full attention turn half of each head, though the file's divisors are padded for all of it.
void step3p5(Translation& t) {
  translate_trunk(t);
  const std::vector<int> slides = translate_sliding_layers(t, 4, /*first_is_full=*/true);
  const std::vector<float> with_further = t.layer_numbers("attention.sliding_window_pattern");
  if (with_further.size() > slides.size() && with_further[slides.size()] != 0) {
    t.set("mtp_layer_types", std::vector<std::string>{"sliding_attention"});
  }
  translate_by_kind(t, slides, "attention.head_count", "num_attention_heads", "num_sliding_attention_heads");
  translate_by_kind(t, slides, "attention.head_count_kv", "num_attention_groups",
                    "attention_other_setting/num_attention_groups");
  const int head_size = t.size("attention.key_length");
  t.require("attention.value_length", head_size);
  t.require("rope.dimension_count", head_size);
  t.set("head_dim", head_size);
  translate_rope(t, head_size, head_size, "rope_parameters/full_attention");
  t.set("rope_parameters/full_attention/partial_rotary_factor", 0.5);
  if (const StoredTensor* stored = t.store().find("rope_freqs.weight")) {
    std::vector<float> divisors = stored->bytes.empty() ? std::vector<float>() : stored->floats();
    divisors.resize(head_size / 4, 1.0F);
    t.set("rope_parameters/full_attention/divisors", divisors);
  }
  translate_sliding_rope(t, head_size, t.number("rope.freq_base", 10000));

  translate_experts(t, "moe_num_experts", "moe_intermediate_size");
  translate_sparse_layers(t);
  t.skip("leading_dense_block_count");
  t.skip("moe_every_n_layers");
  t.set_size("share_expert_dim", "expert_shared_feed_forward_length");
  t.set("norm_expert_weight", t.flag("expert_weights_norm", true));
  t.set("moe_router_scaling_factor", t.number("expert_weights_scale", 1));
  t.set("swiglu_limits", t.layer_numbers("swiglu_clamp_exp"));
  t.set("swiglu_limits_shared", t.layer_numbers("swiglu_clamp_shexp"));
}

constexpr Family kFamilies[] = {
    {"qwen3moe", "Qwen3MoeForCausalLM", qwen3_moe},
    {"qwen3vlmoe", "Qwen3MoeForCausalLM", qwen3_moe_with_vision},
    {"gpt-oss", "GptOssForCausalLM", gpt_oss, kGptOssLayer},
    {"minimax-m2", "MiniMaxM2ForCausalLM", minimax_m2, kMiniMaxLayer},
    {"minimax-m3", "MiniMaxM3SparseForCausalLM", minimax_m3, kMiniMaxM3Layer, kMiniMaxM3Tensors},
    {"phimoe", "PhimoeForCausalLM", phi_moe},
    {"hy_v3", "HYV3ForCausalLM", hy_v3, kHunyuanLayer},
    {"mimo2", "MiMoV2FlashForCausalLM", mimo_v2, kMiMoLayer},
    {"step35", "Step3p5ForCausalLM", step3p5, kStepLayer, kStepTensors},
    {"llama4", "Llama4ForCausalLM", llama4, kLlama4Layer},
    {"laguna", "LagunaForCausalLM", laguna, kLagunaLayer},
};

}  // namespace

std::span<const Family> mixture_families() { return kFamilies; }

}  // namespace quire::gguf
