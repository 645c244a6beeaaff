#include "checkpoint/gguf/families.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"

namespace quire::gguf {
namespace {

constexpr Renaming kLlamaKeys[] = {
    {"context_length", "max_position_embeddings"},   {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},    {"block_count", "num_hidden_layers"},
    {"attention.head_count", "num_attention_heads"}, {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
};
constexpr Renaming kLlamaTensors[] = {
    {"token_embd", "model.embed_tokens"}, {"output_norm", "model.norm"}, {"output", "lm_head"}};
constexpr Renaming kLlamaLayer[] = {
    {"attn_norm", "input_layernorm"},    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},      {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"}, {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"}, {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},       {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
};

constexpr Renaming kGpt2Keys[] = {
    {"context_length", "n_positions"},  {"embedding_length", "n_embd"},
    {"feed_forward_length", "n_inner"}, {"block_count", "n_layer"},
    {"attention.head_count", "n_head"}, {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
};
constexpr Renaming kGpt2Tensors[] = {{"token_embd", "transformer.wte"},
                                     {"position_embd", "transformer.wpe"},
                                     {"output_norm", "transformer.ln_f"},
                                     {"output", "lm_head"}};
constexpr Renaming kGpt2Layer[] = {
    {"attn_norm", "ln_1"}, {"attn_qkv", "attn.c_attn"}, {"attn_output", "attn.c_proj"},
    {"ffn_norm", "ln_2"},  {"ffn_up", "mlp.c_fc"},      {"ffn_down", "mlp.c_proj"},
};

constexpr Family llama_like(std::string_view name, std::string_view architecture, bool interleaved_heads = false) {
  return {name, architecture, kLlamaKeys, kLlamaTensors, "model.layers.", kLlamaLayer, true, interleaved_heads};
}

constexpr Family kFamilies[] = {
    llama_like("llama", "LlamaForCausalLM", /*interleaved_heads=*/true),
    llama_like("qwen2", "Qwen2ForCausalLM"),
    llama_like("qwen3", "Qwen3ForCausalLM"),
    {"gpt2", "GPT2LMHeadModel", kGpt2Keys, kGpt2Tensors, "transformer.h.", kGpt2Layer, /*rotary=*/false},
};

constexpr Renaming kYarnKeys[] = {
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
};

constexpr Renaming kSamplingKeys[] = {
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
};

// Keys that change no arithmetic, and keys that change none at the given value.
constexpr std::string_view kDescriptiveKeys[] = {"vocab_size", "tensor_data_layout", "rope.scaling.finetuned",
                                                 "rope.scaling.original_context_length"};
constexpr std::pair<std::string_view, int> kNeutralValues[] = {
    {"expert_count", 0},
    {"expert_used_count", 0},
    {"pooling_type", 0},
    {"attention.causal", 1},
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.sliding_window", 0},
    {"rope.scaling.attn_factor", 1},
    {"rope.scaling.yarn_ext_factor", 1},
};

// The keys under "ARCHITECTURE.", with a record of which have been read.
class FamilyKeys {
 public:
  FamilyKeys(const Family& family, const Config& metadata)
      : metadata_(metadata), prefix_(std::string(family.name) + ".") {
    for (const std::string_view key : kDescriptiveKeys) use(key);
  }

  bool has(std::string_view key) const { return metadata_.has(prefix_ + std::string(key)); }
  int size(std::string_view key, std::optional<int> otherwise = {}) { return metadata_.size(use(key), otherwise); }
  double number(std::string_view key, std::optional<double> otherwise = {}) {
    return metadata_.number(use(key), otherwise);
  }
  std::string text(std::string_view key, std::string_view otherwise) { return metadata_.text(use(key), otherwise); }

  [[noreturn]] void refuse(std::string_view key) {
    const std::string name = use(key);
    fail(ErrorKind::unsupported, "{}: Quire does not support '{:.200}' = {:.80}", metadata_.origin(), name,
         dump_json(metadata_.json()[name]));
  }

  void refuse_unread() {
    for (const auto& [name, value] : metadata_.json().items()) {
      if (!name.starts_with(prefix_) || read_.contains(name)) continue;
      const std::string key = name.substr(prefix_.size());
      const Json held = value.is_boolean() ? Json(value.get<bool>() ? 1 : 0) : value;
      const auto is_neutral = [&](const auto& neutral) { return neutral.first == key && held == neutral.second; };
      if (std::none_of(std::begin(kNeutralValues), std::end(kNeutralValues), is_neutral)) refuse(key);
    }
  }

 private:
  const std::string& use(std::string_view key) { return *read_.insert(prefix_ + std::string(key)).first; }

  const Config& metadata_;
  std::string prefix_;
  std::set<std::string> read_;
};

std::vector<float> read_divisors(const StoredTensor& stored, int head_dim) {
  stored.expect_shape({head_dim / 2});
  // Dummy weights come with no data.
  std::vector<float> divisors = stored.bytes.empty() ? std::vector<float>(head_dim / 2, 1.0F) : stored.floats();
  for (const float divisor : divisors) {
    if (!std::isfinite(divisor) || divisor <= 0) fail("{} holds the divisor {}", stored.describe(), divisor);
  }
  return divisors;
}

Json translate_rope(FamilyKeys& keys, int head_dim, TensorStore& store) {
  Json rope = {{"rope_type", "default"}, {"rope_theta", keys.number("rope.freq_base", 10000)}};
  const std::string type = keys.text("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn") keys.refuse("rope.scaling.type");
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  const bool scaled = type != "none" && factor != 0 && (factor != 1 || type == "yarn");
  if (scaled) {
    rope["rope_type"] = type;
    rope["factor"] = factor;
  }
  if (scaled && type == "yarn") {
    rope["original_max_position_embeddings"] =
        keys.size("rope.scaling.original_context_length", keys.size("context_length"));
    for (const auto& [from, to] : kYarnKeys) {
      if (keys.has(from)) rope[std::string(to)] = keys.number(from);
    }
  }
  if (const StoredTensor* divisors = store.take_if_present("rope_freqs.weight")) {
    if (scaled) fail(ErrorKind::unsupported, "{} cannot be combined with {} RoPE scaling", divisors->describe(), type);
    rope["rope_type"] = "divisors";
    rope["divisors"] = read_divisors(*divisors, head_dim);
  }
  return rope;
}

void translate_attention(const Family& family, FamilyKeys& keys, TensorStore& store, Json& config) {
  const int heads = keys.size("attention.head_count");
  const int kv_heads = keys.size("attention.head_count_kv", heads);
  const int even_share = keys.size("embedding_length") / heads;
  const int head_dim = keys.size("attention.key_length", even_share);
  if (keys.size("attention.value_length", head_dim) != head_dim) keys.refuse("attention.value_length");
  if (!family.rotary) {
    if (kv_heads != heads) keys.refuse("attention.head_count_kv");
    if (head_dim != even_share) keys.refuse("attention.key_length");
    return;
  }
  if (keys.size("rope.dimension_count", head_dim) != head_dim) keys.refuse("rope.dimension_count");
  config["num_key_value_heads"] = kv_heads;
  config["head_dim"] = head_dim;
  config["rope_parameters"] = translate_rope(keys, head_dim, store);
  config["attention_bias"] = store.find(transformers_name(family, "blk.0.attn_q.bias")) != nullptr;
  config["mlp_bias"] = store.find(transformers_name(family, "blk.0.ffn_up.bias")) != nullptr;
}

void translate_special_tokens(const Config& metadata, Json& config) {
  if (const auto bos = metadata.integers("tokenizer.ggml.bos_token_id"); !bos.empty()) config["bos_token_id"] = bos[0];
  std::vector<int64_t> ends;
  for (const char* kind : {"eos", "eot", "eom"}) {
    for (const int64_t id : metadata.integers(fmt::format("tokenizer.ggml.{}_token_id", kind))) {
      if (std::find(ends.begin(), ends.end(), id) == ends.end()) ends.push_back(id);
    }
  }
  if (!ends.empty()) config["eos_token_id"] = ends;
}

}  // namespace

const Family& find_family(const Config& metadata) {
  if (const std::string type = metadata.text("general.type", "model"); type != "model") {
    fail("{} is not a model: its 'general.type' is '{:.80}'", metadata.origin(), type);
  }
  const std::string name = metadata.text("general.architecture");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.name == name) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.name);
  }
  fail(ErrorKind::unsupported, "{} has the architecture '{:.80}'; Quire reads {} from GGUF", metadata.origin(), name,
       known);
}

std::string transformers_name(const Family& family, const std::string& name) {
  constexpr std::string_view kLayer = "blk.";
  const size_t last_dot = name.rfind('.');
  const size_t number_end = name.find('.', kLayer.size());
  const bool in_layer = name.starts_with(kLayer) && number_end < last_dot;
  const size_t start = in_layer ? number_end + 1 : 0;
  if (last_dot == std::string::npos) return name;
  for (const auto& [from, to] : in_layer ? family.layer_tensors : family.tensors) {
    if (name.compare(start, last_dot - start, from) != 0) continue;
    const std::string layer =
        in_layer ? std::string(family.layer_prefix).append(name, kLayer.size(), start - kLayer.size()) : "";
    return fmt::format("{}{}{}", layer, to, name.substr(last_dot));
  }
  return name;
}

Config translate_config(const Family& family, const Config& metadata, TensorStore& store) {
  FamilyKeys keys(family, metadata);
  Json config = {{"architectures", Json::array({family.architecture})}, {"model_type", family.name}};
  for (const auto& [from, to] : family.keys) {
    config[std::string(to)] = from.ends_with("epsilon") ? Json(keys.number(from)) : Json(keys.size(from));
  }
  translate_attention(family, keys, store, config);
  keys.refuse_unread();

  const StoredTensor* embedding = store.find(transformers_name(family, "token_embd.weight"));
  if (embedding == nullptr) fail("tensor token_embd.weight is missing from {}", metadata.origin());
  config["vocab_size"] = embedding->shape.front();
  config["tie_word_embeddings"] = store.find(transformers_name(family, "output.weight")) == nullptr;
  translate_special_tokens(metadata, config);
  return {std::make_shared<Json>(std::move(config)), metadata.origin()};
}

Config translate_generation_config(const Config& metadata) {
  Json config = Json::object();
  for (const auto& [from, to] : kSamplingKeys) {
    if (const Json* value = find_member(metadata.json(), from)) config[std::string(to)] = *value;
  }
  return {std::make_shared<Json>(std::move(config)), metadata.origin()};
}

}  // namespace quire::gguf
