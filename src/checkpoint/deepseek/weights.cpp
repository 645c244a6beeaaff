#include "checkpoint/deepseek/weights.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace quire::deepseek {
namespace {

struct Parts {
  std::string_view from;
  std::string_view to;
};

// From the maker's to transformers', in order. A name has a dot at each end meanwhile.
constexpr Parts kMakersParts[] = {
    {".indexer.compressor.", ".compressor.indexer."},
    {".indexer.weights_proj.", ".compressor.indexer.scorer.weights_proj."},
    {".attn.indexer.wq_b.", ".attn.compressor.indexer.q_b_proj."},
    {".compressor.norm.", ".compressor.kv_norm."},
    {".indexer.norm.", ".indexer.kv_norm."},
    {".compressor.wgate.", ".compressor.gate_proj."},
    {".indexer.wgate.", ".indexer.gate_proj."},
    {".ape.", ".position_bias."},
    {".wkv.", ".kv_proj."},
    {".wq_a.", ".q_a_proj."},
    {".wq_b.", ".q_b_proj."},
    {".q_norm.", ".q_a_norm."},
    {".wo_a.", ".o_a_proj."},
    {".wo_b.", ".o_b_proj."},
    {".attn_sink.", ".sinks."},
    {".attn_norm.", ".input_layernorm."},
    {".ffn_norm.", ".post_attention_layernorm."},
    {".gate.bias.", ".gate.e_score_correction_bias."},
    {".shared_experts.w1.", ".shared_experts.gate_proj."},
    {".shared_experts.w2.", ".shared_experts.down_proj."},
    {".shared_experts.w3.", ".shared_experts.up_proj."},
    {".attn.", ".self_attn."},
    {".ffn.", ".mlp."},
    {".embed.", ".embed_tokens."},
    {".head.", ".lm_head."},
};

// What transformers leaves in a checkpoint that it saves. The streams' weights keep the maker's names.
constexpr Parts kSavedParts[] = {
    {".self_attn.norm.", ".self_attn.kv_norm."},
    {".attn_hc.", ".hc_attn_"},
    {".ffn_hc.", ".hc_ffn_"},
    {".hc_head.hc_", ".hc_head_"},
    {".scale.", ".weight_scale."},
};

void replace_part(std::string& name, std::string_view from, std::string_view to) {
  if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
}

std::string between_dots(std::string_view name) {
  if (name.starts_with("model.")) name.remove_prefix(6);
  return '.' + std::string(name) + '.';
}

std::string transformers_name(const std::string& stored) {
  std::string name = between_dots(stored);
  for (const auto& [from, to] : kMakersParts) replace_part(name, from, to);
  for (const auto& [from, to] : kSavedParts) replace_part(name, from, to);
  name.pop_back();
  return name.starts_with(".lm_head.") ? name.substr(1) : "model" + name;
}

std::string makers_name(const std::string& module) {
  std::string name = between_dots(module);
  for (const auto& [makers, ours] : std::views::reverse(kMakersParts)) replace_part(name, ours, makers);
  return name.substr(1, name.size() - 2);
}

// The maker stores pairs of FP4 codes as signed bytes, beside scales that are exponents.
bool is_makers_fp4(const TensorStore& store, const std::string& name) {
  const std::string module = name.substr(0, name.rfind('.'));
  const StoredTensor* codes = store.find(module + ".weight");
  const StoredTensor* scales = store.find(module + ".scale");
  return codes != nullptr && scales != nullptr && (codes->type == "I8" || codes->type == "U8") &&
         (scales->type == "F8_E8M0" || scales->type == "U8");
}

bool has_fp4_experts(const Config& config, const TensorStore& store) {
  const std::string said = config.text("expert_dtype", "");
  if (!said.empty() && said != "fp4" && said != "fp8") {
    fail(ErrorKind::unsupported, "{}: expert_dtype is '{}', not fp4 or fp8", config.origin(), said);
  }
  const StoredTensor* first = store.find("model.layers.0.mlp.experts.0.gate_proj.weight");
  return first == nullptr ? said == "fp4" : first->type == "U8";
}

}  // namespace

bool is_v4(const Config& config) {
  return std::ranges::any_of(config.texts("architectures"),
                             [](const std::string& name) { return name.starts_with("DeepseekV4"); });
}

TensorStore with_transformers_names(const TensorStore& store) {
  TensorStore renamed(store.origin());
  for (const auto& [name, stored] : store.tensors()) {
    StoredTensor tensor = stored;
    if ((name.ends_with(".weight") || name.ends_with(".scale")) && is_makers_fp4(store, name)) tensor.type = "U8";
    renamed.add(transformers_name(name), std::move(tensor));
  }
  return renamed;
}

void complete_quantization(const Config& config, const TensorStore& store, safetensors::Quantization& quantization) {
  using safetensors::name_parts;
  quantization.makers_name = makers_name;
  if (quantization.method != "fp8") return;
  quantization.names.emplace_back("deepseek_v4_fp8");
  for (const char* dense :
       {"compressor.kv_proj", "compressor.gate_proj", "indexer.kv_proj", "indexer.gate_proj", "scorer.weights_proj"}) {
    quantization.ignored.push_back(name_parts(dense));
  }
  if (!has_fp4_experts(config, store)) return;
  // It comes after the layers that the config lists as NVFP4, and before the rule for all else.
  quantization.rules.insert(quantization.rules.end() - 1,
                            {name_parts("experts"), {.layout = safetensors::Layout::mxfp4, .bits = 4, .group = 32}});
}

}  // namespace quire::deepseek
