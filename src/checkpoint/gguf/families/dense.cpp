#include <cmath>

#include "base/error.h"
#include "checkpoint/gguf/families/shared.h"
#include "checkpoint/gguf/matrices.h"
#include "checkpoint/tensors/host_tensor.h"

namespace quire::gguf {
namespace {

// The converter interleaves whole heads, so RoPE on a part of one would turn other rows than it meant.
void llama(Translation& t) {
  translate_llama(t);
  t.require("rope.dimension_count", translate_heads(t));
}

void mixtral(Translation& t) {
  llama(t);
  translate_experts(t, "num_local_experts", "intermediate_size");
}

// Unlike DeepSeek's, its multiplier is mscale_all_dim itself.
void mistral3(Translation& t) {
  llama(t);
  translate_query_growth(t);
  if (const double weight = t.number("rope.scaling.yarn_log_multiplier", 0); weight != 0) {
    t.set("rope_parameters/mscale", 1);
    t.set("rope_parameters/mscale_all_dim", weight);
  }
}

// Text has one position on all of M-RoPE's axes.
void qwen_with_vision(Translation& t) {
  translate_llama(t);
  t.skip("rope.dimension_sections");
  t.skip("n_deepstack_layers");
}

// A reranker's file has the output head's rows for "yes" and "no". Its score is the first of their softmax, which is
// the sigmoid of their difference.
void qwen3(Translation& t) {
  translate_llama(t);
  if (!t.has_tensor("cls.output.weight")) return;
  constexpr int kRanking = 4;
  constexpr std::string_view kLabels = "classifier.output_labels";
  t.require("pooling_type", kRanking);
  if (t.texts(kLabels) != std::vector<std::string>{"yes", "no"}) t.refuse(kLabels);
  t.set("architectures", std::vector<std::string>{"Qwen3ForSequenceClassification"});
  t.set("num_labels", 1);
}

TensorPtr yes_less_no(TensorStore& store, const std::string& name, const std::string& /*layer*/,
                      const Config& /*config*/, int64_t rows, int64_t columns) {
  const StoredTensor& stored = store.take("cls.output.weight");
  stored.expect_shape({2, columns});
  if (rows != 1) fail("{} makes one label, but the config has {}", stored.describe(), rows);
  std::vector<float> numbers = decode_all(*stored_matrix(name, stored, {.count = 2}));
  for (int64_t i = 0; i < columns; ++i) numbers[i] -= numbers[columns + i];
  numbers.resize(columns);
  return host_tensor(name, 1, std::move(numbers));
}

constexpr Renaming kQwen3Tensors[] = {
    {.gguf = "cls.output.weight", .transformers = "score.weight", .compose = yes_less_no}};

void granite(Translation& t) {
  llama(t);
  t.require("rope.scaling.finetuned", 1);  // Here it says whether there is RoPE at all.
  t.set("attention_multiplier", t.number("attention.scale", 1 / std::sqrt(translate_heads(t))));
  t.set("embedding_multiplier", t.number("embedding_scale", 1));
  t.set("residual_multiplier", t.number("residual_scale", 1));
  t.set("logits_scaling", t.number("logit_scale", 1));
  // Granite 4's models without Mamba layers are written as this architecture, but keep the hybrids' keys.
  for (const char* key : {"conv_kernel", "state_size", "group_count", "inner_size", "time_step_rank"}) {
    t.skip(std::string("ssm.") + key);
  }
  if (t.has("expert_shared_feed_forward_length")) t.set_size("intermediate_size", "expert_shared_feed_forward_length");
}

// The first files have none of these keys.
void minicpm(Translation& t) {
  llama(t);
  const double hidden = t.size("embedding_length");
  const double root_of_depth = std::sqrt(t.layers());
  t.set("scale_emb", t.number("embedding_scale", 12));
  t.set("scale_depth", t.number("residual_scale", 1.4 / root_of_depth) * root_of_depth);
  t.set("dim_model_base", hidden / t.number("logit_scale", hidden / 256));
}

constexpr Renaming kPhi2Layer[] = {
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {.gguf = "attn_qkv", .transformers = "self_attn.q_proj", .part = 0, .parts = 3},
    {.gguf = "attn_qkv", .transformers = "self_attn.k_proj", .part = 1, .parts = 3},
    {.gguf = "attn_qkv", .transformers = "self_attn.v_proj", .part = 2, .parts = 3},
    {"attn_output", "self_attn.dense"},
    {"ffn_up", "mlp.fc1"},
    {"ffn_down", "mlp.fc2"},
};
constexpr Renaming kPhi2Tensors[] = {{"output_norm", "model.final_layernorm"}};

constexpr Renaming kPhi3Layer[] = {{"attn_qkv", "self_attn.qkv_proj"}, {"ffn_up", "mlp.gate_up_proj"}};

void phi3(Translation& t) {
  translate_llama(t);
  if (const int window = t.count("attention.sliding_window"); window > 0) t.set("sliding_window", window);
}

constexpr Renaming kGlmLayer[] = {
    {"ffn_up", "mlp.gate_up_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_self_attn_layernorm"},
    {"post_ffw_norm", "post_mlp_layernorm"},
};

constexpr Renaming kChatGlmLayer[] = {{"attn_qkv", "self_attention.query_key_value"},
                                      {"attn_output", "self_attention.dense"},
                                      {"ffn_up", "mlp.dense_h_to_4h"},
                                      {"ffn_down", "mlp.dense_4h_to_h"}};
constexpr Renaming kChatGlmTensors[] = {{"token_embd", "transformer.embedding.word_embeddings"},
                                        {"output_norm", "transformer.encoder.final_layernorm"},
                                        {"output", "transformer.output_layer"}};

void chatglm(Translation& t) {
  translate_llama(t);
  t.set_size("seq_length", "context_length");
  t.set_size("ffn_hidden_size", "feed_forward_length");
  t.set_size("multi_query_group_num", "attention.head_count_kv");
  t.set("multi_query_attention", true);
  t.set("num_layers", t.layers());
  t.set("kv_channels", translate_heads(t));
  t.set("padded_vocab_size", t.rows_of("token_embd.weight"));
  t.set("layernorm_epsilon", t.number("attention.layer_norm_rms_epsilon"));
  t.set("rope_ratio", t.number("rope.freq_base", 10000) / 10000);
  t.set("add_qkv_bias", t.layers_have("attn_qkv.bias"));
}

constexpr Renaming kOlmoLayer[] = {{"post_attention_norm", "post_attention_layernorm"},
                                   {"post_ffw_norm", "post_feedforward_layernorm"}};

void olmo(Translation& t) {
  if (t.count("attention.sliding_window") == 0) return translate_llama(t);
  t.set("architectures", std::vector<std::string>{"Olmo3ForCausalLM"});
  translate_trunk(t);
  t.set_size("intermediate_size", "feed_forward_length");
  const int head_size = translate_heads(t);
  translate_rope(t, head_size, t.size("rope.dimension_count", head_size), "rope_parameters/full_attention");
  translate_sliding_rope(t, head_size, t.number("rope.freq_base", 10000));
  translate_sliding_layers(t, 4);
}

void cohere(Translation& t) {
  translate_llama(t);
  t.set("logit_scale", t.number("logit_scale", 1));
  t.set("use_qk_norm", t.layers_have("attn_q_norm.weight"));
}

void cohere2(Translation& t) {
  cohere(t);
  translate_sliding_layers(t, 4);
}

constexpr Renaming kStableLmLayer[] = {{"attn_q_norm", "self_attn.q_layernorm.norms.#"},
                                       {"attn_k_norm", "self_attn.k_layernorm.norms.#"}};

void stablelm(Translation& t) {
  translate_llama(t);
  t.skip("use_parallel_residual");  // The converter writes true where a config is silent, though that means false.
  t.set("use_parallel_residual", !t.layers_have("ffn_norm.weight"));
  t.set("use_qkv_bias", t.layers_have("attn_q.bias"));
  t.set("qk_layernorm", t.layers_have("attn_q_norm.weight"));
}

constexpr Renaming kGpt2Layer[] = {
    {"attn_norm", "ln_1"}, {"attn_qkv", "attn.c_attn"}, {"attn_output", "attn.c_proj"},
    {"ffn_norm", "ln_2"},  {"ffn_up", "mlp.c_fc"},      {"ffn_down", "mlp.c_proj"},
};
constexpr Renaming kGpt2Tensors[] = {
    {"token_embd", "transformer.wte"}, {"position_embd", "transformer.wpe"}, {"output_norm", "transformer.ln_f"}};

void gpt2(Translation& t) {
  const int heads = t.size("attention.head_count");
  t.require("attention.head_count_kv", heads);
  t.set("n_head", heads);
  t.set("n_layer", t.layers());
  t.set_size("n_positions", "context_length");
  t.set_size("n_embd", "embedding_length");
  t.set_size("n_inner", "feed_forward_length");
  t.set("layer_norm_epsilon", t.number("attention.layer_norm_epsilon"));
}

constexpr Family kFamilies[] = {
    {.name = "llama",
     .architecture = "MixtralForCausalLM",
     .configure = mixtral,
     .layer_tensors = kInterleavedHeads,
     .marker = "ffn_gate_inp.weight"},
    {"llama", "LlamaForCausalLM", llama, kInterleavedHeads},
    {"smollm3", "SmolLM3ForCausalLM", llama, kInterleavedHeads},
    {"mistral3", "Ministral3ForCausalLM", mistral3, kInterleavedHeads},
    // With its wqkv taken apart, InternLM2 is Llama.
    {"internlm2", "LlamaForCausalLM", llama, kInterleavedHeads},
    {"granite", "GraniteForCausalLM", granite, kInterleavedHeads},
    {"minicpm", "MiniCPMForCausalLM", minicpm, kInterleavedHeads},
    {"qwen2", "Qwen2ForCausalLM", translate_llama},
    {"qwen2vl", "Qwen2ForCausalLM", qwen_with_vision},
    {"qwen3", "Qwen3ForCausalLM", qwen3, {}, kQwen3Tensors},
    {"qwen3vl", "Qwen3ForCausalLM", qwen_with_vision},
    {"phi2", "PhiForCausalLM", translate_llama, kPhi2Layer, kPhi2Tensors},
    {"phi3", "Phi3ForCausalLM", phi3, kPhi3Layer},
    {"chatglm", "ChatGLMModel", chatglm, kChatGlmLayer, kChatGlmTensors, "transformer.encoder.layers.",
     "attn_qkv.weight"},
    {"chatglm", "GlmForCausalLM", translate_llama, kGlmLayer},
    {"glm4", "Glm4ForCausalLM", translate_llama, kGlmLayer},
    {"olmo2", "Olmo2ForCausalLM", olmo, kOlmoLayer},
    {"command-r", "CohereForCausalLM", cohere},
    {"cohere2", "Cohere2ForCausalLM", cohere2},
    {"stablelm", "StableLmForCausalLM", stablelm, kStableLmLayer},
    {"gpt2", "GPT2LMHeadModel", gpt2, kGpt2Layer, kGpt2Tensors, "transformer.h."},
};

}  // namespace

std::span<const Family> dense_families() { return kFamilies; }

}  // namespace quire::gguf
