// Llama and its near twins.

#include "base/error.h"
#include "models/blocks/attention.h"
#include "models/blocks/layers.h"
#include "models/blocks/rope.h"
#include "models/families/families.h"

namespace quire {
namespace {

struct Variant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  std::optional<int> default_head_size;  // Unset: the hidden size over the heads.
};

Value decoder(Builder& b, const Config& c, const Variant& variant) {
  const int hidden = c.size("hidden_size");
  const int heads = c.size("num_attention_heads");
  if (heads > hidden) fail("{}: num_attention_heads is {}, more than hidden_size", c.origin(), heads);
  const int head_size = c.size("head_dim", variant.default_head_size.value_or(hidden / heads));
  const auto epsilon = static_cast<float>(c.number("rms_norm_eps", 1e-6));
  const Activation activation = activation_named(c, "hidden_act", "silu");

  const TensorPtr embedding = b["model.embed_tokens"].matrix(c.size("vocab_size"), hidden, MatrixRole::table);
  Value x = embed(b, embedding);
  const AttentionOptions options{.heads = heads,
                                 .kv_heads = c.size("num_key_value_heads", heads),
                                 .head_size = head_size,
                                 .rotations = rope(b, c, head_size),
                                 .qk_norm_epsilon = variant.qk_norm ? std::optional(epsilon) : std::nullopt,
                                 .qkv_bias = variant.qkv_bias,
                                 .output_bias = variant.output_bias};
  for (int index = 0; index < c.size("num_hidden_layers"); ++index) {
    const Scope layer = b["model.layers"][index];
    x += attention(layer["self_attn"], rms_norm(layer["input_layernorm"], x, epsilon), options);
    x += gated_mlp(layer["mlp"], rms_norm(layer["post_attention_layernorm"], x, epsilon), c.size("intermediate_size"),
                   activation, variant.mlp_bias);
  }
  return output_head(b["lm_head"], rms_norm(b["model.norm"], x, epsilon), embedding,
                     c.flag("tie_word_embeddings", false));
}

// Qwen's configs name a window whether or not any layer uses it.
void refuse_sliding_window(const Config& c) {
  for (const std::string& type : c.texts("layer_types")) {
    if (type != "full_attention") {
      fail(ErrorKind::unsupported, "{}: layer_types has '{}', which Quire lacks", c.origin(), type);
    }
  }
  if (!c.has("layer_types") && c.flag("use_sliding_window", false) &&
      c.number("max_window_layers", 28) < c.size("num_hidden_layers")) {
    fail(ErrorKind::unsupported, "{}: use_sliding_window is set, and Quire lacks sliding windows", c.origin());
  }
  if (c.has("dual_chunk_attention_config")) {
    fail(ErrorKind::unsupported, "{}: Quire lacks dual_chunk_attention_config", c.origin());
  }
}

}  // namespace

Value llama(Builder& b, const Config& c) {
  const bool bias = c.flag("attention_bias", false);
  return decoder(b, c, {.qkv_bias = bias, .output_bias = bias, .mlp_bias = c.flag("mlp_bias", false)});
}

Value qwen2(Builder& b, const Config& c) {
  refuse_sliding_window(c);
  return decoder(b, c, {.qkv_bias = true});
}

Value qwen3(Builder& b, const Config& c) {
  refuse_sliding_window(c);
  const bool bias = c.flag("attention_bias", false);
  return decoder(b, c, {.qkv_bias = bias, .output_bias = bias, .qk_norm = true, .default_head_size = 128});
}

}  // namespace quire
