// DeepSeek-V4: compressed attention and a mixture of experts, over several residual streams.

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/error.h"
#include "base/json.h"
#include "models/blocks/mixture.h"
#include "models/blocks/sparse/compressed_attention.h"
#include "models/blocks/streams.h"
#include "models/families/families.h"

namespace quire {
namespace {

constexpr std::string_view kWindowLayer = "sliding_attention";
constexpr std::string_view kChoosingLayer = "compressed_sparse_attention";
constexpr std::string_view kDenseLayer = "heavily_compressed_attention";

// Published lists go on past the last layer, to those that predict further tokens.
template <typename Item>
std::vector<Item> of_layers(const Config& c, std::string_view key, std::vector<Item> items) {
  const auto layers = static_cast<size_t>(c.size("num_hidden_layers"));
  if (items.size() < layers) fail("{}: {} has {} entries for {} layers", c.origin(), key, items.size(), layers);
  return items;
}

std::string attention_type(const Config& c, int layer) {
  if (c.has("layer_types")) return of_layers(c, "layer_types", c.texts("layer_types"))[layer];
  if (!c.has("compress_ratios")) return std::string(layer > 2 && layer % 2 != 0 ? kChoosingLayer : kDenseLayer);
  const int64_t ratio = of_layers(c, "compress_ratios", c.integers("compress_ratios"))[layer];
  if (ratio != 0 && ratio != 4 && ratio != 128) {
    fail(ErrorKind::unsupported, "{}: compress_ratios holds {}; Quire has 0, 4 and 128", c.origin(), ratio);
  }
  if (ratio == 0) return std::string(kWindowLayer);
  return std::string(ratio == 4 ? kChoosingLayer : kDenseLayer);
}

Compression compression_of(const Config& c, int layer) {
  const std::string type = attention_type(c, layer);
  if (type == kWindowLayer) return {};
  if (type != kChoosingLayer && type != kDenseLayer) {
    fail(ErrorKind::unsupported, "{}: layer_types holds '{}', which DeepSeek-V4 lacks", c.origin(), type);
  }
  const bool chooses = type == kChoosingLayer;
  const int stride = c.size(chooses ? "compress_rate_csa" : "compress_rate_hca",
                            c.child("compress_rates").size(type, chooses ? 4 : 128));
  return {stride, chooses};
}

// Layers with entries have a base of their own, and only they are scaled, with no change to the rotations' size.
// transformers saves the two apart, and the maker's config has one set of keys for both.
Value deepseek_v4_rope(const Decoder& d, bool has_entries) {
  const Config& c = d.config;
  const Config given = c.child("rope_parameters");
  const int size = c.size("head_dim");
  Json settings = {{"max_position_embeddings", c.size("max_position_embeddings")}};
  Json& own = settings["rope_parameters"];
  if (given.has("main") && given.has("compress")) {
    own = given.child(has_entries ? "compress" : "main").json();
  } else {
    own = has_entries ? given.json() : Json::object();
    own["rope_theta"] = has_entries ? c.number("compress_rope_theta") : rope_theta(c);
    // The half keeps the product with the size from falling just short.
    const double usual = c.has("qk_rope_head_dim") ? std::min((c.size("qk_rope_head_dim") + 0.5) / size, 1.0) : 0.125;
    own["partial_rotary_factor"] = given.number("partial_rotary_factor", usual);
    if (!own.contains("attention_factor")) own["attention_factor"] = 1;
  }
  return rope(d.builder, {std::make_shared<const Json>(std::move(settings)), c.origin()}, size);
}

bool routes_by_token(const Config& c, int layer) {
  if (!c.has("mlp_layer_types")) return layer < count(c, "num_hash_layers", 3);
  const std::string type = of_layers(c, "mlp_layer_types", c.texts("mlp_layer_types"))[layer];
  if (type != "moe" && type != "hash_moe") {
    fail(ErrorKind::unsupported, "{}: mlp_layer_types holds '{}', not moe or hash_moe", c.origin(), type);
  }
  return type == "hash_moe";
}

// An expert that a token lists twice counts twice, and its second place goes to an idle one that counts for nothing.
void append_token_row(std::span<const float> listed, WeightVector& table) {
  const size_t first = table.size();
  table.resize(first + 2 * listed.size(), -1);
  const std::span<float> experts = std::span(table).subspan(first, listed.size());
  for (size_t slot = 0; slot < listed.size(); ++slot) {
    float expert = listed[slot];
    if (std::ranges::count(experts, expert) > 0) {
      for (expert = 0; std::ranges::count(listed, expert) + std::ranges::count(experts, expert) > 0;) expert += 1;
    }
    experts[slot] = expert;
    table[first + listed.size() + slot] = static_cast<float>(std::ranges::count(listed, expert));
  }
}

// Route::by_token
WeightVector experts_by_token(const Scope& gate, int vocabulary, int experts, int chosen) {
  if (chosen > experts) fail("the config chooses {} of {} experts", chosen, experts);
  WeightVector listed = gate.vector("tid2eid", checked_mul(vocabulary, chosen, "the size of the routing table"));
  const bool is_dummy = !gate.has("tid2eid");
  for (int64_t index = 0; float& expert : listed) {
    if (is_dummy) expert = static_cast<float>(index++ % experts);
    if (expert >= 0 && expert < static_cast<float>(experts) && expert == std::floor(expert)) continue;
    fail("{} names the expert {}, but there are {}", listed.name, expert, experts);
  }
  WeightVector table;
  table.name = listed.name;
  for (size_t first = 0; first < listed.size(); first += chosen) {
    append_token_row(std::span(listed).subspan(first, chosen), table);
  }
  return table;
}

Scoring scoring_of(const Config& c) {
  const std::string name = c.text("scoring_func");
  if (name == "sigmoid") return Scoring::sigmoid;
  require_setting(c, "scoring_func", R"("sqrtsoftplus")");
  return Scoring::sqrt_softplus;
}

// SGLang's FP8 copies of Flash and Pro leave the key out, and the two differ in it.
float routed_scale(const Config& c) {
  const bool is_copy_of_pro = c.text("model_type", "") == "deepseek_ref" && c.size("n_routed_experts") == 384;
  return real(c, "routed_scaling_factor", is_copy_of_pro ? 2.5 : 1.5);
}

Value limited_mixture(const Decoder& d, const Scope& scope, Value x, bool by_token) {
  const Config& c = d.config;
  const int chosen = c.size("num_experts_per_tok");
  const ExpertsOptions style{.count = c.size("n_routed_experts"),
                             .inner = c.size("moe_intermediate_size"),
                             .limit = hard_limit(Limiting::before, real(c, "swiglu_limit"))};
  Route how{.scoring = scoring_of(c), .normalise = true, .scale = routed_scale(c)};
  if (by_token) {
    how.by_token = experts_by_token(scope["gate"], c.size("vocab_size"), style.count, chosen);
  } else {
    how.bias = scope["gate"].vector("e_score_correction_bias", style.count);
  }
  // The products of x are neighbours, so that a backend can run them side by side.
  const Scope shared = scope["shared_experts"];
  const Value logits = score(scope["gate"], x, style.count);
  const Value gate = linear(shared["gate_proj"], x, style.inner);
  const Value up = linear(shared["up_proj"], x, style.inner);
  Value sum = experts(scope["experts"], x, route(logits, chosen, std::move(how)), style);
  return sum += linear(shared["down_proj"], gated(Activation::silu, gate, up, style.limit), x.width());
}

Value deepseek_v4_layer(const Decoder& d, const Scope& layer, Value streams, Value rotations, Compression compression,
                        bool by_token) {
  const HyperConnections connections(d);
  streams = connections.half(streams, layer, "hc_attn", layer["input_layernorm"], [&](Value x) {
    return compressed_attention(d, layer["self_attn"], x, rotations, compression);
  });
  return connections.half(streams, layer, "hc_ffn", layer["post_attention_layernorm"],
                          [&](Value x) { return limited_mixture(d, layer["mlp"], x, by_token); });
}

}  // namespace

Value deepseek_v4(Builder& b, const Config& c) {
  require_setting(c, "hidden_act", R"("silu")");
  require_setting(c, "norm_topk_prob", "true");
  require_setting(c, "n_shared_experts", "1");
  require_setting(c, "mlp_bias", "false");
  const Decoder d(b, c);
  const HyperConnections connections(d);
  Value streams = connections.spread(d.start());
  std::optional<Value> rotations[2];  // Without entries, and with.
  for (int index = 0; index < d.layers; ++index) {
    const Compression compression = compression_of(c, index);
    std::optional<Value>& own = rotations[compression.stride > 0 ? 1 : 0];
    if (!own) own = deepseek_v4_rope(d, compression.stride > 0);
    streams = deepseek_v4_layer(d, d.enter(index, streams), streams, *own, compression, routes_by_token(c, index));
  }
  return d.head(streams, connections.merge(streams, d.model, "hc_head", d.model["norm"]));
}

Value deepseek_v4_further(const Decoder& d, const Scope& layer, Value x) {
  return deepseek_v4_layer(d, layer, x, deepseek_v4_rope(d, false), {}, false);
}

}  // namespace quire
