#include <algorithm>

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

constexpr Family kFamilies[] = {
    {"qwen3moe", "Qwen3MoeForCausalLM", qwen3_moe},
    {"qwen3vlmoe", "Qwen3MoeForCausalLM", qwen3_moe_with_vision},
    {"gpt-oss", "GptOssForCausalLM", gpt_oss, kGptOssLayer},
    {"minimax-m2", "MiniMaxM2ForCausalLM", minimax_m2, kMiniMaxLayer},
    {"llama4", "Llama4ForCausalLM", llama4, kLlama4Layer},
    {"laguna", "LagunaForCausalLM", laguna, kLagunaLayer},
};

}  // namespace

std::span<const Family> mixture_families() { return kFamilies; }

}  // namespace quire::gguf
