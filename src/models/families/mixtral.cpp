// Mixtral, and MiniMax-M2, which keeps its names.

#include <algorithm>

#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {
namespace {

Value sparse_block(const Decoder& d, const Scope& layer, Value x, Route how) {
  const Config& c = d.config;
  how.normalise = true;
  return mixture(layer["block_sparse_moe"], x, c.size("num_experts_per_tok"), std::move(how),
                 {c.size("num_local_experts"), c.size("intermediate_size"), d.activation});
}

}  // namespace

Value mixtral(Builder& b, const Config& c) {
  const Decoder d(b, c);
  AttentionOptions options = d.rotating_heads();
  options.retention = d.window_if(c.has("sliding_window"));
  return d.run(Decoder::attention_block(options),
               [&](const Scope& layer, int /*index*/, Value x) { return sparse_block(d, layer, x, {}); });
}

Value minimax_m2(Builder& b, const Config& c) {
  require_setting(c, "use_qk_norm", "true");
  require_setting(c, "qk_norm_type", R"("per_layer")");
  require_setting(c, "use_routing_bias", "true");
  require_setting(c, "scoring_func", R"("sigmoid")");
  require_setting(c, "shared_intermediate_size", "0");
  const Decoder d(b, c);
  AttentionOptions options = d.heads();
  options.qk_norm = QkNorm::whole;
  // The maker's configs give the rotated size, and transformers' the same as a share.
  const bool has_share = c.child("rope_parameters").has("partial_rotary_factor");
  options.rotations =
      rope(b, c, has_share ? options.head_size : std::min(c.size("rotary_dim", options.head_size), options.head_size));
  return d.run(Decoder::attention_block(options), [&](const Scope& layer, int /*index*/, Value x) {
    return sparse_block(
        d, layer, x,
        {Scoring::sigmoid, layer["block_sparse_moe"].vector("e_score_correction_bias", c.size("num_local_experts"))});
  });
}

}  // namespace quire
