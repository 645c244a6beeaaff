#include "checkpoint/gguf/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace quire::gguf {
namespace {

constexpr std::string_view kLayer = "blk.";

constexpr Renaming kTensors[] = {
    {"token_embd", "model.embed_tokens"}, {"output_norm", "model.norm"}, {"output", "lm_head"}};

constexpr Renaming kLayerTensors[] = {
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_inp", "block_sparse_moe.gate"},
    {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
    {"ffn_gate_exps", "experts.#.gate_proj"},
    {"ffn_up_exps", "experts.#.up_proj"},
    {"ffn_down_exps", "experts.#.down_proj"},
    {.gguf = "ffn_gate_up_exps", .transformers = "experts.#.gate_proj", .part = 0, .parts = 2},
    {.gguf = "ffn_gate_up_exps", .transformers = "experts.#.up_proj", .part = 1, .parts = 2},
    {"ffn_gate_shexp", "shared_expert.gate_proj"},
    {"ffn_up_shexp", "shared_expert.up_proj"},
    {"ffn_down_shexp", "shared_expert.down_proj"},
    {"nextn.eh_proj.weight", "eh_proj.weight"},
    {"nextn.enorm.weight", "enorm.weight"},
    {"nextn.hnorm.weight", "hnorm.weight"},
    {"nextn.shared_head_norm.weight", "shared_head.norm.weight"},
};

// The number that `text` starts with, if a dot follows it. Both are then removed.
std::optional<int64_t> take_number(std::string_view& text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto digits = static_cast<size_t>(end - text.data());
  if (error != std::errc() || !text.substr(digits).starts_with('.')) return std::nullopt;
  text.remove_prefix(digits + 1);
  return number;
}

// Takes "`prefix`N." off the front of `name`.
std::optional<int64_t> take_layer(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::string_view rest = name.substr(prefix.size());
  const std::optional<int64_t> layer = take_number(rest);
  if (layer) name = rest;
  return layer;
}

// Families put their experts in modules of several names, which GGUF does not tell apart.
std::string pattern_of(std::string_view name, std::optional<int64_t>& item) {
  for (const std::string_view shared : {"shared_expert.", "shared_experts."}) {
    if (const size_t at = name.find(shared); at != std::string_view::npos) {
      return "shared_expert." + std::string(name.substr(at + shared.size()));
    }
  }
  for (const std::string_view list : {"experts.", "norms."}) {
    const size_t at = name.find(list);
    if (at == std::string_view::npos) continue;
    std::string_view rest = name.substr(at + list.size());
    item = take_number(rest);
    if (item) return fmt::format("{}{}#.{}", name.substr(0, list == "norms." ? at : 0), list, rest);
  }
  return std::string(name);
}

// `name` with `from` replaced by `to`, if it is that tensor or a parameter of that module.
std::optional<std::string> respell(const Renaming& how, std::string_view name, std::string_view from,
                                   std::string_view to) {
  if (!name.starts_with(from)) return std::nullopt;
  const std::string_view rest = name.substr(from.size());
  const bool is_whole = how.gguf == "ssm_a" || how.gguf == "ssm_d" || how.gguf == "exp_probs_b" ||
                        how.gguf.find('.') != std::string_view::npos;
  if (is_whole ? !rest.empty() : rest != ".weight" && rest != ".bias") return std::nullopt;
  return std::string(to).append(rest);
}

template <typename Fits>
const Family& first_family(const Config& metadata, const Fits& fits) {
  const std::string name = metadata.text("general.architecture");
  std::set<std::string_view> known;
  for (const auto group : {dense_families, gemma_families, mixture_families, hybrid_families, mamba_families,
                           latent_families, deepseek_v4_families, encoder_families, drafter_families}) {
    for (const Family& family : group()) {
      if (family.name == name && fits(family)) return family;
      known.insert(family.name);
    }
  }
  fail(ErrorKind::unsupported, "{} has the architecture '{:.80}'; Quire reads {} from GGUF", metadata.origin(), name,
       fmt::join(known, ", "));
}

}  // namespace

const Family& find_family(const Config& metadata, const TensorStore& store) {
  if (const std::string type = metadata.text("general.type", "model"); type != "model") {
    fail("{} is not a model: its 'general.type' is '{:.80}'", metadata.origin(), type);
  }
  return first_family(metadata, [&](const Family& family) {
    return family.marker.empty() || store.find(fmt::format("{}0.{}", kLayer, family.marker)) != nullptr;
  });
}

void check_architecture(const Config& metadata) {
  first_family(metadata, [](const Family& /*family*/) { return true; });
}

Config translate_config(const Family& family, const Config& metadata, TensorStore& store) {
  Translation translation(metadata, family.name, store);
  translation.set("architectures", std::vector{std::string(family.architecture)});
  translation.set("model_type", family.name);
  family.configure(translation);
  return translation.finish();
}

Location locate(const Family& family, const TensorStore& store, const std::string& name) {
  std::string_view rest = name;
  const std::optional<int64_t> layer = take_layer(rest, family.layer_prefix);
  Location place{.layer = layer ? fmt::format("{}{}.", kLayer, *layer) : ""};
  const std::string pattern = pattern_of(rest, place.item);
  using Table = std::span<const Renaming>;
  for (const Table table : {layer ? family.layer_tensors : family.tensors, layer ? Table(kLayerTensors) : kTensors}) {
    for (const Renaming& how : table) {
      const std::optional<std::string> stored = respell(how, pattern, how.transformers, how.gguf);
      const bool is_present = stored && store.find(place.layer + *stored) != nullptr;
      if (is_present || (stored && place.name.empty())) {
        place.how = how;
        place.name = place.layer + *stored;
      }
      if (is_present) break;
    }
    if (!place.name.empty()) return place;
  }
  return {.name = name};
}

std::string transformers_name(const Family& family, const std::string& name) {
  std::string_view rest = name;
  const std::optional<int64_t> layer = take_layer(rest, kLayer);
  const std::string prefix = layer ? fmt::format("{}{}.", family.layer_prefix, *layer) : "";
  using Table = std::span<const Renaming>;
  for (const Table table : {layer ? family.layer_tensors : family.tensors, layer ? Table(kLayerTensors) : kTensors}) {
    for (const Renaming& how : table) {
      if (const auto spelled = respell(how, rest, how.gguf, how.transformers)) return prefix + *spelled;
    }
  }
  return prefix + std::string(rest);
}

}  // namespace quire::gguf
