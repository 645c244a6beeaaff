#include <algorithm>

#include "checkpoint/gguf/families/shared.h"

namespace quire::gguf {
namespace {

constexpr Renaming kDeepseekV4Layer[] = {
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_norm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv", "self_attn.kv_proj"},
    {"attn_kv_a_norm", "self_attn.kv_norm"},
    {"attn_sinks.weight", "self_attn.sinks"},
    {"attn_output_a", "self_attn.o_a_proj"},
    {"attn_output_b", "self_attn.o_b_proj"},
    {"attn_compressor_kv", "self_attn.compressor.kv_proj"},
    {"attn_compressor_gate", "self_attn.compressor.gate_proj"},
    {"attn_compressor_norm", "self_attn.compressor.kv_norm"},
    {"attn_compressor_ape.weight", "self_attn.compressor.position_bias"},
    {"indexer_compressor_kv", "self_attn.compressor.indexer.kv_proj"},
    {"indexer_compressor_gate", "self_attn.compressor.indexer.gate_proj"},
    {"indexer_compressor_norm", "self_attn.compressor.indexer.kv_norm"},
    {"indexer_compressor_ape.weight", "self_attn.compressor.indexer.position_bias"},
    {"indexer.attn_q_b.weight", "self_attn.compressor.indexer.q_b_proj.weight"},
    {"indexer.proj.weight", "self_attn.compressor.indexer.scorer.weights_proj.weight"},
    {"ffn_gate_tid2eid.weight", "mlp.gate.tid2eid"},
    {"hc_attn_fn.weight", "hc_attn_fn"},
    {"hc_attn_base.weight", "hc_attn_base"},
    {"hc_attn_scale.weight", "hc_attn_scale"},
    {"hc_ffn_fn.weight", "hc_ffn_fn"},
    {"hc_ffn_base.weight", "hc_ffn_base"},
    {"hc_ffn_scale.weight", "hc_ffn_scale"},
};

constexpr Renaming kDeepseekV4Ends[] = {{"output_hc_fn.weight", "model.hc_head_fn"},
                                        {"output_hc_base.weight", "model.hc_head_base"},
                                        {"output_hc_scale.weight", "model.hc_head_scale"}};

// The file has a limit for each layer's routed experts and for its shared one, but the model has one for all.
double one_swiglu_limit(Translation& t) {
  std::optional<double> limit;
  for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) {
    if (limit && !t.has(key)) continue;
    t.skip(key);
    const std::vector<double> all =
        t.has_list(key) ? t.metadata().numbers(std::string("deepseek4.") + key) : std::vector{t.number(key)};
    if (all.empty() || std::ranges::count(all, limit.value_or(all.front())) != std::ssize(all)) t.refuse(key);
    limit = all.front();
  }
  return limit.value();
}

void deepseek4(Translation& t) {
  constexpr int kSqrtSoftplusGating = 4;
  constexpr std::pair<const char*, const char*> kSizes[] = {
      {"q_lora_rank", "attention.q_lora_rank"},
      {"sliding_window", "attention.sliding_window"},
      {"o_groups", "attention.output_group_count"},
      {"o_lora_rank", "attention.output_lora_rank"},
      {"index_n_heads", "attention.indexer.head_count"},
      {"index_head_dim", "attention.indexer.key_length"},
      {"index_topk", "attention.indexer.top_k"},
      {"hc_mult", "hyper_connection.count"},
      {"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations"},
      {"n_shared_experts", "expert_shared_count"},
  };
  translate_trunk(t);
  const int head_size = translate_heads(t);
  translate_rope(t, head_size, t.size("rope.dimension_count"));
  translate_experts(t, "n_routed_experts", "moe_intermediate_size");
  for (const auto& [path, key] : kSizes) t.set_size(path, key);
  t.set("compress_ratios", t.per_layer("attention.compress_ratios"));
  t.set("compress_rope_theta", t.number("attention.compress_rope_freq_base"));
  t.set("hc_eps", t.number("hyper_connection.epsilon"));
  t.set("num_hash_layers", t.count("hash_layer_count"));
  t.set("routed_scaling_factor", t.number("expert_weights_scale"));
  t.set("norm_topk_prob", t.flag("expert_weights_norm", true));
  t.set("swiglu_limit", one_swiglu_limit(t));
  t.require("expert_gating_func", kSqrtSoftplusGating);
  // They follow from other keys.
  for (const char* key : {"feed_forward_length", "embedding_length_out"}) t.skip(key);
}

constexpr Family kDeepseekV4[] = {{"deepseek4", "DeepseekV4ForCausalLM", deepseek4, kDeepseekV4Layer, kDeepseekV4Ends}};

}  // namespace

std::span<const Family> deepseek_v4_families() { return kDeepseekV4; }

}  // namespace quire::gguf
