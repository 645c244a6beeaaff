#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families/families.h"

namespace quire {

Value gpt_oss(Builder& b, const Config& c) {
  const Decoder d(b, c);
  AttentionOptions options = d.rotating_heads();
  options.sinks = true;
  const ExpertsOptions style{.count = c.size("num_local_experts"),
                             .inner = c.size("intermediate_size"),
                             .limit = hard_limit(Limiting::shifted, real(c, "swiglu_limit", 7)),
                             .bias = true};
  const auto mix = [&](const Scope& layer, int index, Value x) {
    options.retention = d.window_if(layer_is(c, index, "sliding_attention", index % 2 == 0));
    return attention(layer["self_attn"], x, options);
  };
  return d.run(mix, [&](const Scope& layer, int /*index*/, Value x) {
    const Value routes =
        route(score(layer["mlp.router"], x, style.count, true), c.size("num_experts_per_tok"), {.normalise = true});
    return experts(layer["mlp.experts"], x, routes, style);
  });
}

}  // namespace quire
