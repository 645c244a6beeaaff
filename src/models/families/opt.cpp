#include "base/checked.h"
#include "models/blocks/decoder.h"
#include "models/families/families.h"

namespace quire {

Value opt(Builder& b, const Config& c) {
  require_setting(c, "layer_norm_elementwise_affine", "true");
  const int hidden = c.size("hidden_size");
  const int heads = c.size("num_attention_heads");
  if (hidden % heads != 0)
    fail("{}: hidden_size {} is not a multiple of num_attention_heads {}", c.origin(), hidden, heads);
  const int embedded = c.size("word_embed_proj_dim", hidden);
  const bool norms_first = c.flag("do_layer_norm_before", true);
  const bool bias = c.flag("enable_bias", true);
  const NormStyle style{NormKind::layer, 1e-5F, true};
  const AttentionOptions options{.heads = heads, .kv_heads = heads, .head_size = hidden / heads, .qkv_bias = bias};
  const LinearOptions activated{bias, activation_named(c, "activation_function", "relu")};

  // The original checkpoints were saved without the outer module's name.
  const Scope model = b[b["decoder.embed_tokens"].has("weight") ? "decoder" : "model.decoder"];
  const TensorPtr embedding = model["embed_tokens"].matrix(c.size("vocab_size"), embedded, MatrixRole::table);
  constexpr int kUnusedPositions = 2;
  const int positions = c.size("max_position_embeddings");
  const TensorPtr places = model["embed_positions"].matrix(
      checked_add(positions, kUnusedPositions, "the number of positions"), hidden, MatrixRole::table);
  Value x = embed(b, embedding);
  if (embedded != hidden) x = linear(model["project_in"], x, hidden);
  x += embed(b, slice_rows(places, kUnusedPositions, positions), EmbedIndex::position);

  const auto add_half = [&](const Scope& own_norm, const auto& half) {
    x += half(norms_first ? norm(own_norm, x, style) : x);
    if (!norms_first) x = norm(own_norm, x, style);
  };
  for (int index = 0; index < c.size("num_hidden_layers"); ++index) {
    const Scope layer = model["layers"][index];
    const Scope mixer = layer["self_attn"];
    add_half(layer["self_attn_layer_norm"], [&](Value in) {
      return linear(mixer["out_proj"], attend(mixer, project_heads(mixer, in, options), options), hidden, {bias});
    });
    add_half(layer["final_layer_norm"], [&](Value in) {
      return linear(layer["fc2"], linear(layer["fc1"], in, c.size("ffn_dim"), activated), hidden, {bias});
    });
  }
  if (norms_first && !c.flag("_remove_final_layer_norm", false)) x = norm(model["final_layer_norm"], x, style);
  if (embedded != hidden) x = linear(model["project_out"], x, embedded);
  return task_output(x, c,
                     [&] { return output_head(b["lm_head"], x, embedding, c.flag("tie_word_embeddings", true)); });
}

}  // namespace quire
