#include "checkpoint/gguf/families/shared.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "checkpoint/tensors/arrange.h"

namespace quire::gguf {
namespace {

constexpr std::pair<std::string_view, const char*> kYarnKeys[] = {
    {"rope.scaling.yarn_attn_factor", "/attention_factor"},
    {"rope.scaling.yarn_beta_fast", "/beta_fast"},
    {"rope.scaling.yarn_beta_slow", "/beta_slow"},
};

std::vector<float> read_divisors(const StoredTensor& stored, int rotated) {
  stored.expect_shape({rotated / 2});
  // Dummy weights come with no data.
  std::vector<float> divisors = stored.bytes.empty() ? std::vector<float>(rotated / 2, 1.0F) : stored.floats();
  for (const float divisor : divisors) {
    if (!std::isfinite(divisor) || divisor <= 0) fail("{} holds the divisor {}", stored.describe(), divisor);
  }
  return divisors;
}

// transformers multiplies the head's size by this and rounds down.
double share_of(int rotated, int head_size) {
  const double share = static_cast<double>(rotated) / head_size;
  return static_cast<int>(share * head_size) == rotated ? share : std::nextafter(share, 2.0);
}

void translate_longrope(Translation& t, int rotated, const std::string& path) {
  t.set(path + "/rope_type", "longrope");
  t.set(path + "/long_factor", read_divisors(t.store().take("rope_factors_long.weight"), rotated));
  t.set(path + "/short_factor", read_divisors(t.store().take("rope_factors_short.weight"), rotated));
  t.set(path + "/attention_factor", t.number("rope.scaling.attn_factor", 1));
}

}  // namespace

void translate_trunk(Translation& t) {
  t.set_size("max_position_embeddings", "context_length");
  t.set_size("hidden_size", "embedding_length");
  t.set("num_hidden_layers", t.layers());
  if (const int further = t.count("nextn_predict_layers"); further > 0) t.set("num_nextn_predict_layers", further);
  if (t.has("attention.layer_norm_epsilon")) t.set("layer_norm_eps", t.number("attention.layer_norm_epsilon"));
  if (t.has("attention.layer_norm_rms_epsilon") || !t.has("attention.layer_norm_epsilon")) {
    t.set("rms_norm_eps", t.number("attention.layer_norm_rms_epsilon"));
  }
}

int translate_heads(Translation& t) {
  const int heads = t.size("attention.head_count");
  const int head_size = t.size("attention.key_length", std::max(1, t.size("embedding_length") / heads));
  t.require("attention.value_length", head_size);
  t.set("num_attention_heads", heads);
  // A hybrid lists them by layer, with none where there is no attention.
  constexpr std::string_view kKey = "attention.head_count_kv";
  t.set("num_key_value_heads",
        t.has_list(kKey) ? std::max(1, std::ranges::max(t.per_layer(kKey))) : t.size(kKey, heads));
  t.set("head_dim", head_size);
  t.set("attention_bias", t.layers_have("attn_q.bias"));
  return head_size;
}

void translate_rope(Translation& t, int head_size, int rotated, const std::string& path) {
  if (rotated > head_size) t.refuse("rope.dimension_count");
  t.set(path + "/rope_type", "default");
  t.set(path + "/rope_theta", t.number("rope.freq_base", 10000));
  t.set(path + "/partial_rotary_factor", share_of(rotated, head_size));
  const bool is_long = t.has_tensor("rope_factors_long.weight");
  const std::string type = t.text("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn" && (type != "longrope" || !is_long)) {
    t.refuse("rope.scaling.type");
  }
  const double factor = t.number("rope.scaling.factor", t.number("rope.scale_linear", 0));
  const bool scaled = type != "none" && factor != 0 && (factor != 1 || type == "yarn");
  const StoredTensor* divisors = t.store().take_if_present("rope_freqs.weight");
  if (scaled && (divisors != nullptr || is_long)) t.refuse("rope.scaling.factor");
  if (is_long || (scaled && type == "yarn")) {
    t.set(path + "/original_max_position_embeddings",
          t.size("rope.scaling.original_context_length", t.size("context_length")));
  }
  if (scaled) {
    t.set(path + "/rope_type", type);
    t.set(path + "/factor", factor);
    for (const auto& [from, to] : kYarnKeys) {
      if (type == "yarn" && t.has(from)) t.set(path + to, t.number(from));
    }
  } else if (is_long) {
    translate_longrope(t, rotated, path);
  } else if (divisors != nullptr) {
    t.set(path + "/rope_type", "divisors");
    t.set(path + "/divisors", read_divisors(*divisors, rotated));
  }
}

void translate_sliding_rope(Translation& t, int head_size, double theta, std::optional<int> usually_rotated) {
  const int rotated = t.size("rope.dimension_count_swa", usually_rotated.value_or(head_size));
  if (rotated > head_size) t.refuse("rope.dimension_count_swa");
  t.set("rope_parameters/sliding_attention/rope_theta", t.number("rope.freq_base_swa", theta));
  t.set("rope_parameters/sliding_attention/partial_rotary_factor", share_of(rotated, head_size));
}

void translate_query_growth(Translation& t) {
  if (!t.has("attention.temperature_scale")) return;
  const int period = t.size("rope.scaling.original_context_length");
  t.require("attention.temperature_length", period);
  t.set("rope_parameters/original_max_position_embeddings", period);
  t.set("rope_parameters/llama_4_scaling_beta", t.number("attention.temperature_scale"));
}

void translate_llama(Translation& t) {
  translate_trunk(t);
  t.set_size("intermediate_size", "feed_forward_length");
  t.set("mlp_bias", t.layers_have("ffn_up.bias"));
  const int head_size = translate_heads(t);
  translate_rope(t, head_size, t.size("rope.dimension_count", head_size));
}

std::vector<int> translate_sliding_layers(Translation& t, int period, bool first_is_full) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const bool is_listed = t.has_list(kPattern);
  std::vector<int> slides = is_listed ? t.per_layer(kPattern) : std::vector(t.layers(), 0);
  if (!is_listed) period = t.size(kPattern, period);
  const int window = t.count("attention.sliding_window");
  std::vector<std::string> types;
  for (int layer = 0; layer < std::ssize(slides); ++layer) {
    if (!is_listed && (layer + (first_is_full ? 0 : 1)) % period != 0) slides[layer] = 1;
    if (window == 0) slides[layer] = 0;
    types.emplace_back(slides[layer] != 0 ? "sliding_attention" : "full_attention");
  }
  if (window != 0) t.set("sliding_window", window);
  t.set("layer_types", types);
  return slides;
}

void translate_experts(Translation& t, std::string_view count_key, std::string_view width_key,
                       std::string_view chosen_key) {
  t.set_size(count_key, "expert_count");
  t.set_size(chosen_key, "expert_used_count");
  t.set_size(width_key, t.has("expert_feed_forward_length") ? "expert_feed_forward_length" : "feed_forward_length");
}

RowOrder interleaved_heads(const Config& config, int64_t rows) {
  return interleaved_rows(rows, config.size("head_dim"), config.origin());
}

float log_of_negation(float stored) { return static_cast<float>(std::log(-double{stored})); }

}  // namespace quire::gguf
