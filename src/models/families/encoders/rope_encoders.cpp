// The encoders that have RoPE and a gated MLP: ModernBERT, Nomic's and GTE.

#include "base/checked.h"
#include "models/blocks/classifier.h"
#include "models/blocks/encoder.h"
#include "models/blocks/settings.h"
#include "models/families/families.h"

namespace quire {
namespace {

constexpr const char* kTable = "embeddings.word_embeddings";

Value fused_attention(const Scope& all, const Scope& out, Value x, const AttentionOptions& options) {
  const FusedProjection projection(all, x, options.fused_width(), options.qkv_bias);
  return linear(out, attend(all, split_heads(projection, options), options), x.width(), {.bias = options.output_bias});
}

// One matrix holds the gate's rows and the up's, in either order.
Value gated_halves(const Scope& scope, Value x, int inner, Activation activation, bool bias, bool gate_first) {
  const int both = checked_mul(2, inner, "the width of the gate and up projections");
  const FusedProjection projection(scope, x, both, bias);
  const Value gate = projection.part({gate_first ? 0 : inner, inner, both});
  return gated(activation, gate, projection.part({gate_first ? inner : 0, inner, both}));
}

}  // namespace

Value modernbert(Builder& b, const Config& c) {
  const Config ropes = c.child("rope_parameters");
  require_setting(ropes, "rope_type", R"("default")");
  const Scope model = encoder_scope(b, "model", "embeddings.tok_embeddings");
  const int hidden = c.size("hidden_size");
  const NormStyle style{NormKind::layer, real(c, "norm_eps", 1e-5), c.flag("norm_bias", false)};
  const Activation activation = activation_named(c, "hidden_activation", "gelu");
  const bool mlp_bias = c.flag("mlp_bias", false);

  AttentionOptions full = encoder_heads(c, hidden, c.size("num_attention_heads"));
  full.qkv_bias = full.output_bias = c.flag("attention_bias", false);
  AttentionOptions local = full;
  const double theta = ropes.child("full_attention").number("rope_theta", c.number("global_rope_theta"));
  full.rotations = rope(b, c, full.head_size, theta);
  local.rotations = sliding_rope(b, c, full.head_size, c.number("local_rope_theta", theta));
  local.retention.window = c.size("local_attention") / 2 + 1;

  Value x = embed(b, model["embeddings.tok_embeddings"].matrix(c.size("vocab_size"), hidden, MatrixRole::table));
  x = norm(model["embeddings.norm"], x, style);
  for (int index = 0; index < c.size("num_hidden_layers"); ++index) {
    const Scope layer = model["layers"][index];
    const bool slides = layer_is(c, index, "sliding_attention", index % c.size("global_attn_every_n_layers", 3) != 0);
    const Value normed = index == 0 ? x : norm(layer["attn_norm"], x, style);
    x += fused_attention(layer["attn.Wqkv"], layer["attn.Wo"], normed, slides ? local : full);
    const Value inner = gated_halves(layer["mlp.Wi"], norm(layer["mlp_norm"], x, style), c.size("intermediate_size"),
                                     activation, mlp_bias, true);
    x += linear(layer["mlp.Wo"], inner, hidden, {.bias = mlp_bias});
  }
  x = norm(model["final_norm"], x, style);
  if (!encoder_classifies(b, c) || classifies_the_mean(c)) return to_float32(x);
  x = linear(b["head.dense"], x, hidden,
             {c.flag("classifier_bias", false), activation_named(c, "classifier_activation", "gelu")});
  return score(b["classifier"], norm(b["head.norm"], x, style), label_count(c), true);
}

// Its maker's configs have GPT-2's keys, and transformers' the usual ones.
Value nomic_bert(Builder& b, const Config& c) {
  for (const char* key : {"prenorm", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "rotary_emb_interleaved",
                          "use_rms_norm", "parallel_block", "causal"}) {
    require_setting(c, key, "false");
  }
  require_setting(c, "activation_function", R"("swiglu")");
  require_setting(c, "rotary_emb_fraction", "1");
  require_setting(c, "rotary_emb_scale_base", "null");
  require_setting(c, "moe_every_n_layers", "0");
  const auto size = [&](const char* usual, const char* own) {
    return c.size(c.has(own) && !c.has(usual) ? own : usual);
  };
  const Scope model = encoder_scope(b, "nomic_bert", kTable);
  const int hidden = size("hidden_size", "n_embd");
  const int inner = size("intermediate_size", "n_inner");
  const NormStyle style{NormKind::layer, real(c, "layer_norm_eps", c.number("layer_norm_epsilon", 1e-12)), true};
  const Activation activation = activation_named(c, "hidden_act", "silu");
  AttentionOptions options = encoder_heads(c, hidden, size("num_attention_heads", "n_head"));
  options.head_size = c.size("head_dim", options.head_size);
  options.rotations =
      rope(b, c, options.head_size, c.child("rope_parameters").number("rope_theta", c.number("rotary_emb_base", 1000)));

  Value x = embed_with_segments(b, model["embeddings"], c, hidden, count(c, "type_vocab_size", 2));
  x = norm(model["emb_ln"], x, style);
  for (int index = 0; index < size("num_hidden_layers", "n_layer"); ++index) {
    const Scope layer = model["encoder.layers"][index];
    x += fused_attention(layer["attn.Wqkv"], layer["attn.out_proj"], x, options);
    x = norm(layer["norm1"], x, style);
    const Value gate = linear(layer["mlp.fc12"], x, inner);
    x += linear(layer["mlp.fc2"], gated(activation, gate, linear(layer["mlp.fc11"], x, inner)), hidden);
    x = norm(layer["norm2"], x, style);
  }
  return encoder_output(x, c, {model["pooler.dense"], b["classifier"]});
}

Value gte(Builder& b, const Config& c) {
  require_setting(c, "position_embedding_type", R"("rope")");
  require_setting(c, "layer_norm_type", R"("layer_norm")");
  require_setting(c, "pack_qkv", "true");
  require_setting(c, "logn_attention_scale", "false");
  const Scope model = encoder_scope(b, "new", kTable);
  const int hidden = c.size("hidden_size");
  const NormStyle style{NormKind::layer, real(c, "layer_norm_eps", 1e-12), true};
  const Activation activation = activation_named(c, "hidden_act", "gelu");
  AttentionOptions options = encoder_heads(c, hidden, c.size("num_attention_heads"));
  options.qkv_bias = options.output_bias = true;
  options.rotations = rope(b, c, options.head_size);

  Value x = embed_with_segments(b, model["embeddings"], c, hidden, count(c, "type_vocab_size", 1));
  x = norm(model["embeddings.LayerNorm"], x, style);
  for (int index = 0; index < c.size("num_hidden_layers"); ++index) {
    const Scope layer = model["encoder.layer"][index];
    x += fused_attention(layer["attention.qkv_proj"], layer["attention.o_proj"], x, options);
    x = norm(layer["attn_ln"], x, style);
    const Value inner =
        gated_halves(layer["mlp.up_gate_proj"], x, c.size("intermediate_size"), activation, false, false);
    x += linear(layer["mlp.down_proj"], inner, hidden, {.bias = true});
    x = norm(layer["mlp_ln"], x, style);
  }
  return encoder_output(x, c, {model["pooler.dense"], b["classifier"]});
}

}  // namespace quire
