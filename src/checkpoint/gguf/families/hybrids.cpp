// Qwen3-Next, Qwen3.5 and Qwen3.6.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "checkpoint/gguf/families/shared.h"
#include "checkpoint/gguf/matrices.h"

namespace quire::gguf {
namespace {

struct LinearHeads {
  explicit LinearHeads(const Config& config)
      : keys(config.size("linear_num_key_heads")), values(config.size("linear_num_value_heads")) {}
  int64_t group() const { return values / keys; }

  int64_t keys;
  int64_t values;
};

// transformers keeps together the value heads that share a key head. Qwen3.5's converter deals them out in turn.
RowOrder dealt_from(const Config& config, int64_t first, int64_t rows) {
  const LinearHeads heads(config);
  const int64_t size = (rows - first) / heads.values;
  if (size <= 0 || first + size * heads.values != rows) {
    fail("{}: {} rows do not form {} linear value heads", config.origin(), rows - first, heads.values);
  }
  return [=](int64_t row) {
    if (row < first) return row;
    const int64_t head = (row - first) / size;
    return first + (head % heads.group() * heads.keys + head / heads.group()) * size + (row - first) % size;
  };
}

RowOrder dealt(const Config& config, int64_t rows) { return dealt_from(config, 0, rows); }

// The convolution has several numbers for each channel.
RowOrder dealt_after_keys(const Config& config, int64_t rows) {
  const LinearHeads heads(config);
  const int64_t keys = 2 * heads.keys * config.size("linear_key_head_dim");
  return dealt_from(config, rows / (keys + heads.values * config.size("linear_value_head_dim")) * keys, rows);
}

TensorPtr with_dealt_columns(TensorStore& store, const std::string& name, const std::string& layer,
                             const Config& config, int64_t rows, int64_t columns) {
  const StoredTensor& stored = store.take(layer + "ssm_out.weight");
  stored.expect_shape({rows, columns});
  const RowOrder place = dealt(config, columns);
  std::vector<int32_t> order(LinearHeads(config).group() == 1 ? 0 : columns);
  for (int32_t column = 0; column < std::ssize(order); ++column) order[place(column)] = column;
  return stored_matrix(name, stored, {.count = rows, .scale = take_matrix_scale(store, stored.name)}, std::move(order));
}

// For each key head, Qwen3-Next has its group's betas and then their decays.
template <int Half>
RowOrder half_of_each_group(const Config& config, int64_t /*rows*/) {
  return [group = LinearHeads(config).group()](int64_t row) { return (row / group * 2 + Half) * group + row % group; };
}

constexpr Renaming kTensors[] = {offset_norm("output_norm", "model.norm")};

constexpr Renaming kShared[] = {
    offset_norm("attn_norm", "input_layernorm"),
    offset_norm("attn_q_norm", "self_attn.q_norm"),
    offset_norm("attn_k_norm", "self_attn.k_norm"),
    offset_norm("post_attention_norm", "post_attention_layernorm"),
    offset_norm("nextn.enorm.weight", "enorm.weight"),
    offset_norm("nextn.hnorm.weight", "hnorm.weight"),
    offset_norm("nextn.shared_head_norm.weight", "shared_head.norm.weight"),
    {"ssm_norm", "linear_attn.norm"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
};

template <size_t Count>
constexpr auto with_shared(const Renaming (&own)[Count]) {
  std::array<Renaming, Count + std::size(kShared)> all;
  std::ranges::copy(kShared, std::ranges::copy(own, all.begin()).out);
  return all;
}

constexpr auto kQwen35Layer = with_shared({
    {"attn_qkv", "linear_attn.in_proj_qkv", dealt_after_keys},
    {"attn_gate", "linear_attn.in_proj_z", dealt},
    {"ssm_beta", "linear_attn.in_proj_b", dealt},
    {"ssm_alpha", "linear_attn.in_proj_a", dealt},
    {"ssm_conv1d", "linear_attn.conv1d", dealt_after_keys},
    {"ssm_dt.bias", "linear_attn.dt_bias", dealt},
    {.gguf = "ssm_a", .transformers = "linear_attn.A_log", .order = dealt, .undo = log_of_negation},
    {.gguf = "ssm_out", .transformers = "linear_attn.out_proj", .compose = with_dealt_columns},
});

constexpr auto kQwen3NextLayer = with_shared({
    {"ssm_in", "linear_attn.in_proj_qkvz"},
    {"ssm_ba", "linear_attn.in_proj_ba"},
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {.gguf = "ssm_ba", .transformers = "linear_attn.in_proj_b", .order = half_of_each_group<0>, .parts = 2},
    {.gguf = "ssm_ba", .transformers = "linear_attn.in_proj_a", .order = half_of_each_group<1>, .parts = 2},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},
    {.gguf = "ssm_a", .transformers = "linear_attn.A_log", .undo = log_of_negation},
    {"ssm_out", "linear_attn.out_proj"},
});

void hybrid(Translation& t) {
  translate_trunk(t);
  const int head_size = translate_heads(t);
  translate_rope(t, head_size, t.size("rope.dimension_count", head_size));
  t.skip("rope.dimension_sections");
  if (t.has("feed_forward_length")) t.set_size("intermediate_size", "feed_forward_length");
  const int value_heads = t.size("ssm.time_step_rank");
  if (value_heads % t.size("ssm.group_count") != 0) t.refuse("ssm.group_count");
  if (t.size("ssm.inner_size") % value_heads != 0) t.refuse("ssm.inner_size");
  t.set("linear_num_value_heads", value_heads);
  t.set("linear_value_head_dim", t.size("ssm.inner_size") / value_heads);
  t.set_size("linear_num_key_heads", "ssm.group_count");
  t.set_size("linear_key_head_dim", "ssm.state_size");
  t.set_size("linear_conv_kernel_dim", "ssm.conv_kernel");
  // The converter writes the usual interval even where the config lists the layers otherwise.
  t.skip("full_attention_interval");
  t.skip("attention.recurrent_layers");
  std::vector<std::string> types(t.layers());
  for (size_t layer = 0; layer < types.size(); ++layer) {
    types[layer] = t.has_tensor(fmt::format("blk.{}.ssm_a", layer)) ? "linear_attention" : "full_attention";
  }
  t.set("layer_types", types);
}

void hybrid_mixture(Translation& t) {
  hybrid(t);
  translate_experts(t, "num_experts", "moe_intermediate_size");
  t.set_size("shared_expert_intermediate_size", "expert_shared_feed_forward_length");
}

constexpr Family kFamilies[] = {
    {"qwen35", "Qwen3_5ForCausalLM", hybrid, kQwen35Layer, kTensors},
    {"qwen35moe", "Qwen3_5MoeForCausalLM", hybrid_mixture, kQwen35Layer, kTensors},
    {"qwen3next", "Qwen3NextForCausalLM", hybrid_mixture, kQwen3NextLayer, kTensors, "model.layers.", "ssm_in.weight"},
    // Later converters take in_proj_qkvz apart, and quantise the parts differently. That makes it Qwen3.5's mixture.
    {"qwen3next", "Qwen3_5MoeForCausalLM", hybrid_mixture, kQwen3NextLayer, kTensors},
};

}  // namespace

std::span<const Family> hybrid_families() { return kFamilies; }

}  // namespace quire::gguf
