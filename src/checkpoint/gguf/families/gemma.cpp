#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/gguf/families/shared.h"

namespace quire::gguf {
namespace {

constexpr Renaming kTensors[] = {offset_norm("output_norm", "model.norm")};
constexpr Renaming kGemmaLayer[] = {offset_norm("attn_norm", "input_layernorm"),
                                    offset_norm("ffn_norm", "post_attention_layernorm")};
constexpr Renaming kSandwichedLayer[] = {
    offset_norm("attn_norm", "input_layernorm"),
    offset_norm("attn_q_norm", "self_attn.q_norm"),
    offset_norm("attn_k_norm", "self_attn.k_norm"),
    offset_norm("post_attention_norm", "post_attention_layernorm"),
    offset_norm("ffn_norm", "pre_feedforward_layernorm"),
    offset_norm("post_ffw_norm", "post_feedforward_layernorm"),
};

// GGUF does not record the scores' scale. Only the 27B models, known by their depth, take it from the model's width.
void translate_scores(Translation& t, int head_size, int depth_of_27b) {
  const int even_share = t.size("embedding_length") / t.size("attention.head_count");
  t.set("query_pre_attn_scalar", t.layers() == depth_of_27b ? even_share : head_size);
  t.set("attn_logit_softcapping", t.number("attn_logit_softcapping", 0));
  t.set("final_logit_softcapping", t.number("final_logit_softcapping", 0));
}

void gemma2(Translation& t) {
  translate_llama(t);
  translate_scores(t, translate_heads(t), 46);
  // The first files have no window, though the models do.
  if (t.has("attention.sliding_window")) translate_sliding_layers(t, 2);
}

void gemma3(Translation& t) {
  translate_trunk(t);
  t.set_size("intermediate_size", "feed_forward_length");
  const int head_size = translate_heads(t);
  translate_rope(t, head_size, t.size("rope.dimension_count", head_size), "rope_parameters/full_attention");
  translate_sliding_rope(t, head_size, 10000);
  translate_sliding_layers(t, 6);
  translate_scores(t, head_size, 62);
}

constexpr Renaming kGemma4Tensors[] = {{"per_layer_token_embd", "model.embed_tokens_per_layer"},
                                       {"per_layer_model_proj", "model.per_layer_model_projection"},
                                       {"per_layer_proj_norm", "model.per_layer_projection_norm"}};
constexpr Renaming kGemma4Layer[] = {
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_norm", "pre_feedforward_layernorm"},
    {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    {"ffn_gate_inp", "router.proj"},
    {"ffn_gate_inp.scale", "router.scale"},
    {"ffn_down_exps.scale", "router.per_expert_scale"},
    {"inp_gate", "per_layer_input_gate"},
    {"proj", "per_layer_projection"},
    {"post_norm", "post_per_layer_input_norm"},
    {"layer_output_scale.weight", "layer_scalar"},
};

// The tensors' shapes hold each layer to what is read here from the first and the last.
void gemma4(Translation& t) {
  translate_trunk(t);
  const std::vector<int> slides = translate_sliding_layers(t, 6);
  const int first_full = static_cast<int>(std::ranges::find(slides, 0) - slides.begin());
  const int full_size = t.size("attention.key_length");
  const int sliding_size = t.size("attention.key_length_swa");
  t.require("attention.value_length", full_size);
  t.require("attention.value_length_swa", sliding_size);
  translate_rope(t, full_size, t.size("rope.dimension_count", full_size), "rope_parameters/full_attention");
  translate_sliding_rope(t, sliding_size, 10000);

  const std::vector<int> kv_heads = t.per_layer("attention.head_count_kv");
  t.set_size("num_attention_heads", "attention.head_count");
  t.set("num_key_value_heads", kv_heads.front());
  t.set("num_global_key_value_heads", kv_heads.back());
  t.set("head_dim", sliding_size);
  t.set("global_head_dim", full_size);
  t.set("attention_bias", t.layers_have("attn_q.bias"));
  t.set("attention_k_eq_v", !t.has_tensor(fmt::format("blk.{}.attn_v.weight", first_full)));
  t.set("num_kv_shared_layers", t.count("attention.shared_kv_layers"));
  t.set("final_logit_softcapping", t.number("final_logit_softcapping", 0));

  const std::vector<int> widths = t.per_layer("feed_forward_length");
  t.set("intermediate_size", widths.front());
  t.set("use_double_wide_mlp", widths.back() != widths.front());
  const int own_input = t.count("embedding_length_per_layer_input");
  t.set("hidden_size_per_layer_input", own_input);
  if (own_input > 0) t.set("vocab_size_per_layer_input", t.rows_of("per_layer_token_embd.weight"));
  const bool is_mixture = t.layers_have("ffn_gate_inp.weight");
  t.set("enable_moe_block", is_mixture);
  t.skip("expert_feed_forward_length");
  if (is_mixture) translate_experts(t, "num_experts", "moe_intermediate_size", "top_k_experts");
}

constexpr Family kFamilies[] = {
    {"gemma", "GemmaForCausalLM", translate_llama, kGemmaLayer, kTensors},
    {"gemma2", "Gemma2ForCausalLM", gemma2, kSandwichedLayer, kTensors},
    {"gemma3", "Gemma3ForCausalLM", gemma3, kSandwichedLayer, kTensors},
    {"gemma4", "Gemma4ForCausalLM", gemma4, kGemma4Layer, kGemma4Tensors},
};

}  // namespace

std::span<const Family> gemma_families() { return kFamilies; }

}  // namespace quire::gguf
