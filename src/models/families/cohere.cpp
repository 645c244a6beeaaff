// Command-R, Command-R7B and Command-A: attention and the MLP both read one norm.

#include "models/blocks/decoder.h"
#include "models/families/families.h"

namespace quire {
namespace {

// With windows, the layers of full attention have no RoPE.
Value command(Builder& b, const Config& c, bool has_windows) {
  Decoder d(b, c);
  d.style = {NormKind::layer, real(c, "layer_norm_eps", 1e-5)};
  d.logit_scale = c.number("logit_scale", 0.0625);
  AttentionOptions options = d.heads();
  options.interleaved = true;
  const Value rotations = rope(b, c, options.head_size);
  Value x = d.start();
  for (int index = 0; index < d.layers; ++index) {
    const Scope layer = d.enter(index, x);
    const Scope mixer = layer["self_attn"];
    const bool slides =
        has_windows && layer_is(c, index, "sliding_attention", (index + 1) % c.size("sliding_window_pattern", 4) != 0);
    options.retention = d.window_if(slides);
    options.rotations = slides || !has_windows ? std::optional(rotations) : std::nullopt;

    const Value normed = d.normed(layer["input_layernorm"], x);
    Heads heads = project_heads(mixer, normed, options);
    if (c.flag("use_qk_norm", false)) {
      heads.query = norm(heads.query, d.style, options.heads, mixer["q_norm"].vector("weight", options.query_width()));
      heads.key = norm(heads.key, d.style, options.kv_heads, mixer["k_norm"].vector("weight", options.key_width()));
    }
    x += linear(mixer["o_proj"], attend(mixer, heads, options), d.hidden, {.bias = options.output_bias});
    x += d.mlp(layer["mlp"], normed);
  }
  return d.finish(x);
}

}  // namespace

Value cohere(Builder& b, const Config& c) { return command(b, c, false); }
Value cohere2(Builder& b, const Config& c) { return command(b, c, true); }

}  // namespace quire
