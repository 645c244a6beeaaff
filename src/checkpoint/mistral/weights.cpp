#include "checkpoint/mistral/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "checkpoint/mistral/towers.h"
#include "checkpoint/tensors/arrange.h"

namespace quire::mistral {
namespace {

class HalvedHeads final : public Importer {
 public:
  HalvedHeads(std::unique_ptr<Importer> inner, Config config) : inner_(std::move(inner)), config_(std::move(config)) {}

  bool contains(const TensorStore& store, const std::string& name) const override {
    return inner_->contains(store, name);
  }

  TensorPtr matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                   MatrixRole role) const override {
    TensorPtr stored = inner_->matrix(store, name, rows, columns, role);
    if (!name.ends_with(".q_proj.weight") && !name.ends_with(".k_proj.weight")) return stored;
    // Voxtral's tower has no RoPE, and latent attention turns neighbours in transformers too.
    const bool is_of_vision = name.starts_with("vision_tower.");
    if (name.starts_with("audio_tower.") || (!is_of_vision && config_.has("kv_lora_rank"))) return stored;
    if (store.find(name) == nullptr) {
      fail(ErrorKind::unsupported,
           "{}: Mistral's format does not say in which order packed queries and keys lie; use --load-format hf",
           store.origin());
    }
    const Config part = is_of_vision ? config_.child("vision_config") : config_;
    const int usual_size = std::max(1, part.size("hidden_size") / part.size("num_attention_heads"));
    const auto order = interleaved_rows(rows, part.size("head_dim", usual_size), part.origin());
    return arrange_rows(name, {std::move(stored)}, rows, [order](int64_t row) { return RowPlace{.row = order(row)}; });
  }

  std::vector<float> vector(TensorStore& store, const std::string& name, int64_t size) const override {
    return inner_->vector(store, name, size);
  }

  Encoding dummy_encoding(const TensorStore& store, const std::string& name, int64_t columns,
                          MatrixRole role) const override {
    return inner_->dummy_encoding(store, name, columns, role);
  }

 private:
  std::unique_ptr<Importer> inner_;
  Config config_;
};

}  // namespace

bool is_unread(const std::string& name) { return name.find("_fake_quantizer.") != std::string::npos; }

std::string transformers_name(const std::string& name) {
  if (std::string in_tower = tower_tensor_name(name); !in_tower.empty()) return in_tower;
  static const std::map<std::string_view, std::string_view> kParts = {{"tok_embeddings", "model.embed_tokens"},
                                                                      {"layers", "model.layers"},
                                                                      {"norm", "model.norm"},
                                                                      {"output", "lm_head"},
                                                                      {"attention_norm", "input_layernorm"},
                                                                      {"attention", "self_attn"},
                                                                      {"wq", "q_proj"},
                                                                      {"wk", "k_proj"},
                                                                      {"wv", "v_proj"},
                                                                      {"wo", "o_proj"},
                                                                      {"wq_a", "q_a_proj"},
                                                                      {"q_a_norm", "q_a_layernorm"},
                                                                      {"wq_b", "q_b_proj"},
                                                                      {"wkv_a_with_mqa", "kv_a_proj_with_mqa"},
                                                                      {"kv_a_norm", "kv_a_layernorm"},
                                                                      {"wkv_b", "kv_b_proj"},
                                                                      {"ffn_norm", "post_attention_layernorm"},
                                                                      {"feed_forward", "mlp"},
                                                                      {"w1", "gate_proj"},
                                                                      {"w2", "down_proj"},
                                                                      {"w3", "up_proj"},
                                                                      {"qscale_weight", "weight_scale"},
                                                                      {"qscale_act", "input_scale"}};
  const auto is_mixture = [](std::string_view part) {
    return part == "gate" || part == "experts" || part == "shared_experts";
  };
  std::vector<std::string_view> parts;
  for (std::string_view rest = name; !rest.empty();
       rest.remove_prefix(std::min(parts.back().size() + 1, rest.size()))) {
    parts.push_back(rest.substr(0, rest.find('.')));
  }
  // Mixtral keeps its mixture under feed_forward, and later models directly in the layer.
  if (parts.size() > 3 && is_mixture(parts[3])) parts[2] = "block_sparse_moe";
  if (parts.size() > 2 && is_mixture(parts[2])) parts.insert(parts.begin() + 2, "mlp");
  for (std::string_view& part : parts) {
    if (const auto found = kParts.find(part); found != kParts.end()) part = found->second;
  }
  return fmt::format("{}", fmt::join(parts, "."));
}

std::unique_ptr<Importer> with_halved_heads(std::unique_ptr<Importer> importer, const Config& config) {
  return std::make_unique<HalvedHeads>(std::move(importer), config);
}

}  // namespace quire::mistral
