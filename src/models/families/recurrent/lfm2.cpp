// LFM2 and its mixtures, most of whose layers have a short convolution in the place of attention.

#include <cmath>

#include "base/checked.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/blocks/recurrent/delta_net.h"
#include "models/families/families.h"

namespace quire {
namespace {

constexpr KeySpelling kLfmSpellings[] = {
    {"norm_eps", "rms_norm_eps"}, {"tie_embedding", "tie_word_embeddings"}, {"block_ff_dim", "intermediate_size"}};

// One gate comes before the convolution and one after, and neither has an activation.
Value gated_convolution(const Config& c, const Scope& scope, Value x) {
  constexpr std::string_view kWhat = "the width of the convolution";
  const int width = x.width();
  const bool bias = c.flag("conv_bias", false);
  const Value all = linear(scope["in_proj"], x, checked_mul(3, width, kWhat), {bias});
  const Value in = gated(Activation::none, all.columns(0, width), all.columns(2 * width, width));
  const Value mixed =
      short_convolution(in, scope["conv"].vector("weight", checked_mul(width, c.size("conv_L_cache"), kWhat)),
                        bias ? scope["conv"].vector("bias", width) : WeightVector{}, Activation::none);
  return linear(scope["out_proj"], gated(Activation::none, all.columns(width, width), mixed), width, {bias});
}

Value lfm_mlp(const Scope& scope, Value x, int inner) {
  const Value gate = linear(scope["w1"], x, inner);
  const Value up = linear(scope["w3"], x, inner);
  return linear(scope["w2"], gated(Activation::silu, gate, up), x.width());
}

// The dense models' configs give the width as Llama's first ones did.
int adjusted_width(const Config& c) {
  if (!c.flag("block_auto_adjust_ff_dim", false)) return c.size("intermediate_size");
  double width = std::floor(2.0 * c.size("intermediate_size") / 3);
  if (c.has("block_ffn_dim_multiplier")) {
    const double multiple = c.size("block_multiple_of");
    width = multiple * std::ceil(std::floor(c.number("block_ffn_dim_multiplier") * width) / multiple);
  }
  if (width < 1 || width > INT32_MAX) fail("{}: block_ffn_dim_multiplier makes the MLP {} wide", c.origin(), width);
  return static_cast<int>(width);
}

Value lfm_mixture(const Config& c, const Scope& scope, Value x) {
  const ExpertsOptions options{c.size("num_experts"), c.size("moe_intermediate_size")};
  Route how{.scoring = Scoring::sigmoid,
            .normalise = c.flag("norm_topk_prob", false),
            .scale = real(c, "routed_scaling_factor")};
  if (c.flag("use_expert_bias", false)) how.bias = scope.vector("expert_bias", options.count);
  return mixture(scope, x, c.size("num_experts_per_tok"), std::move(how), options);
}

Value lfm(Builder& b, const Config& stored, bool has_experts) {
  const Config c = respelled(stored, kLfmSpellings);
  const Decoder d(b, c);
  AttentionOptions options = d.rotating_heads();
  options.qk_norm = QkNorm::by_head;
  options.query_norm_name = "q_layernorm";
  options.key_norm_name = "k_layernorm";
  Value x = d.start();
  for (int index = 0; index < d.layers; ++index) {
    const Scope layer = d.enter(index, x);
    Value in = d.normed(layer["operator_norm"], x);
    if (layer_is(c, index, "conv", c.has("full_attn_idxs") && !lists_layer(c, "full_attn_idxs", index))) {
      x += gated_convolution(c, layer["conv"], in);
    } else {
      const Scope own = layer["self_attn"];
      x += linear(own["out_proj"], attend(own, project_heads(own, in, options), options), d.hidden);
    }
    in = d.normed(layer["ffn_norm"], x);
    if (has_experts && index >= count(c, "num_dense_layers")) {
      x += lfm_mixture(c, layer["feed_forward"], in);
    } else {
      x += lfm_mlp(layer["feed_forward"], in, has_experts ? c.size("intermediate_size") : adjusted_width(c));
    }
  }
  return d.finish(x, "embedding_norm");
}

}  // namespace

Value lfm2(Builder& b, const Config& c) { return lfm(b, c, false); }
Value lfm2_moe(Builder& b, const Config& c) { return lfm(b, c, true); }

}  // namespace quire
